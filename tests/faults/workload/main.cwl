cwlVersion: v1.2
$namespaces: {taskberth: "https://taskberth.invalid/cwl#"}
$graph:
  - id: step
    class: CommandLineTool
    requirements:
      DockerRequirement: {dockerPull: "lab/tiny:1"}
      ToolTimeLimit: {timelimit: 3600}
    baseCommand: sh
    inputs:
      script: {type: File, inputBinding: {position: 1}}
      name: {type: string, inputBinding: {position: 2}}
      texts: {type: [File, "File[]"], inputBinding: {position: 3}}
    outputs:
      made: {type: File, outputBinding: {glob: $(inputs.name).txt}}

  - id: main
    class: Workflow
    requirements: {ScatterFeatureRequirement: {}}
    inputs: {script: File, text: File}
    outputs:
      made: {type: File, outputSource: last/made}
    steps:
      first:
        run: "#step"
        in: {script: script, name: {default: first}, texts: text}
        out: [made]
      on_a_card:
        run: "#step"
        hints:
          taskberth:ResourceFallback:
            omicsResourceFallbackOrder: [{acceleratorType: nvidia-l4, acceleratorCount: 1}, {cpu: 1}]
        scatter: name
        in: {script: script, name: {default: [a, b, c]}, texts: first/made}
        out: [made]
      last:
        run: "#step"
        in: {script: script, name: {default: last}, texts: on_a_card/made}
        out: [made]
