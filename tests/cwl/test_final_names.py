from cwltool.pathmapper import PathMapper
from cwltool.process import stage_files

from taskberth_cwl.final_names import numbering


def test_outputs_get_the_names_that_cwltool_gives(tmp_path):
    files = []
    for number, name in enumerate(["a", "a_3", "a", "b", "a", "a_2", "a", "b"]):
        (path := tmp_path / str(number)).touch()
        files.append({"class": "File", "location": path.as_uri(), "basename": name})
    theirs, ours = (
        mapper(files, "", str(tmp_path / "out"), separateDirs=False)
        for mapper in (PathMapper, numbering(PathMapper))
    )
    stage_files(theirs, stage_func=lambda *_: None, symlink=False, fix_conflicts=True)
    assert list(ours.items()) == list(theirs.items())
    assert len({entry.target for entry in ours}) == len(files)
