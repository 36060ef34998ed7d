cwlVersion: v1.2
class: Workflow
doc: >-
  Finds the most frequent k-mers in simulated sequencing reads. Counting prefers an L40S, then an
  L4, then CPUs; the table is the same wherever it runs.

$namespaces:
  taskberth: "https://taskberth.invalid/cwl#"

requirements:
  ScatterFeatureRequirement: {}
  # Built from containers/kmers.
  DockerRequirement: {dockerPull: "taskberth-kmers:1"}

inputs:
  script:
    type: File
    default: {class: File, location: kmers.py}
    doc: As a File input, its content is part of each step's cache key.
  seed: {type: int, default: 1}
  shards: {type: int, default: 4}
  reads_per_shard: {type: int, default: 20000}
  k: {type: int, default: 21}
  top: {type: int, default: 10}

outputs:
  top_kmers: {type: File, outputSource: merge_counts/table}
  counted_on: {type: "File[]", outputSource: count_kmers/device}

steps:
  simulate_reads:
    in: {script: script, seed: seed, shards: shards, reads_per_shard: reads_per_shard}
    out: [fastqs]
    run:
      class: CommandLineTool
      requirements:
        ResourceRequirement: {coresMin: 1, ramMin: 1024}
      baseCommand: python3
      arguments: [$(inputs.script), simulate]
      inputs:
        script: File
        seed: {type: int, inputBinding: {prefix: --seed}}
        shards: {type: int, inputBinding: {prefix: --shards}}
        reads_per_shard: {type: int, inputBinding: {prefix: --reads}}
      outputs:
        fastqs: {type: "File[]", outputBinding: {glob: reads-*.fastq}}

  count_kmers:
    scatter: reads
    in: {script: script, reads: simulate_reads/fastqs, k: k}
    out: [counts, device]
    run:
      class: CommandLineTool
      hints:
        taskberth:ResourceFallback:
          omicsResourceFallbackOrder:
            - {acceleratorType: nvidia-l40s, acceleratorCount: 1, omicsResourceWaitTimeoutInMin: 45}
            - {acceleratorType: nvidia-l4, acceleratorCount: 1}
            - {cpu: 32, memory: 128 GiB}
      # The script picks CuPy or NumPy by AWS_HEALTHOMICS_RESOURCE_TYPE, and prints what it ran on.
      baseCommand: python3
      arguments: [$(inputs.script), count, --output, $(inputs.reads.nameroot).npy]
      inputs:
        script: File
        k: {type: int, inputBinding: {prefix: -k}}
        reads: {type: File, inputBinding: {position: 1}}
      stdout: $(inputs.reads.nameroot).device
      outputs:
        counts: {type: File, outputBinding: {glob: "*.npy"}}
        device: stdout

  merge_counts:
    in: {script: script, counts: count_kmers/counts, k: k, top: top}
    out: [table]
    run:
      class: CommandLineTool
      requirements:
        ResourceRequirement: {coresMin: 1, ramMin: 1024}
      baseCommand: python3
      arguments: [$(inputs.script), merge]
      inputs:
        script: File
        k: {type: int, inputBinding: {prefix: -k}}
        top: {type: int, inputBinding: {prefix: --top}}
        counts: {type: "File[]", inputBinding: {position: 1}}
      stdout: top_kmers.tsv
      outputs:
        table: stdout
