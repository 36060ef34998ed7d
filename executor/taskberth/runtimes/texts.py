"""Every container engine passes a task's description on as JSON, which holds only UTF-8."""

from collections.abc import Iterable, Mapping

from taskberth.errors import LaunchError
from taskberth.runtimes.base import Mount


def refuse_raw_bytes(
    engine: str, argv: Iterable[str], mounts: Iterable[Mount], env: Mapping[str, str]
) -> None:
    """They would be silently replaced."""
    texts = [
        *(("the argument", word, word) for word in argv),
        *(("the path", path, path) for m in mounts for path in (m.source, m.target)),
        *(("the variable", name, name + value) for name, value in env.items()),
    ]
    for what, shown, text in texts:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise LaunchError(
                f"{what} {shown[:200]!a} is not UTF-8, which {engine} cannot pass on. "
                "Change it, or use --runtime host"
            ) from None
