$base: "https://taskberth.invalid/cwl#"
$namespaces:
  cwl: "https://w3id.org/cwl/cwl#"
  taskberth: "https://taskberth.invalid/cwl#"
$graph:
  - $import: https://w3id.org/cwl/CommonWorkflowLanguage.yml

  - name: taskberth:ResourceProfile
    type: record
    inVocab: false
    doc: One way to run a tool. With no acceleratorType it is a CPU profile.
    fields:
      acceleratorType:
        type: ["null", string, cwl:Expression]
        doc: An accelerator type, such as nvidia-l4. Give acceleratorCount with it.
      acceleratorCount:
        type: ["null", int, cwl:Expression]
        doc: How many cards.
      cpu:
        type: ["null", int, float, cwl:Expression]
        doc: Cores, rounded up.
      memory:
        type: ["null", string, cwl:Expression]
        doc: A hard limit with a unit, such as "16 GiB", rounded up to whole GiB.
      omicsResourceWaitTimeoutInMin:
        type: ["null", int, cwl:Expression]
        doc: Minutes to wait for this profile before the next is also accepted.

  - name: taskberth:ResourceFallback
    type: record
    inVocab: false
    extends: cwl:ProcessRequirement
    doc: Resource profiles in order of preference, in place of ResourceRequirement's cores and RAM.
    fields:
      class:
        type: string
        doc: Always taskberth:ResourceFallback.
        jsonldPredicate:
          _id: "@type"
          _type: "@vocab"
      omicsResourceFallbackOrder:
        type:
          - type: array
            items: taskberth:ResourceProfile
          - cwl:Expression
        doc: At most 10 profiles, with at most one CPU profile, which comes last.
