version 1.1

# Finds the most frequent k-mers in simulated sequencing reads. Counting prefers an L40S, then an
# L4, then CPUs; the table is the same wherever it runs.
workflow kmers {
  input {
    # kmers.py. As a File input, its content is part of each task's cache key.
    File script
    # Built from containers/kmers.
    String image = "taskberth-kmers:1"
    Int seed = 1
    Int shards = 4
    Int reads_per_shard = 20000
    Int k = 21
    Int top = 10
  }

  call simulate_reads { input: script, image, seed, shards, reads_per_shard }

  scatter (reads in simulate_reads.fastqs) {
    call count_kmers { input: script, image, reads, k }
  }

  call merge_counts { input: script, image, counts = count_kmers.counts, k, top }

  output {
    File top_kmers = merge_counts.table
    Array[String] counted_on = count_kmers.device
  }
}

task simulate_reads {
  input {
    File script
    String image
    Int seed
    Int shards
    Int reads_per_shard
  }

  command <<<
    python3 '~{script}' simulate --seed ~{seed} --shards ~{shards} --reads ~{reads_per_shard}
  >>>

  output {
    Array[File] fastqs = glob("reads-*.fastq")
  }

  runtime {
    container: image
    cpu: 1
    memory: "1 GiB"
  }
}

task count_kmers {
  input {
    File script
    String image
    File reads
    Int k
  }

  String table = basename(reads, ".fastq") + ".npy"

  # The script picks CuPy or NumPy by AWS_HEALTHOMICS_RESOURCE_TYPE, and prints what it ran on.
  command <<<
    python3 '~{script}' count -k ~{k} --output '~{table}' '~{reads}'
  >>>

  output {
    File counts = table
    String device = read_string(stdout())
  }

  runtime {
    container: image
    omicsResourceFallbackOrder: [
      {"acceleratorType": "nvidia-l40s", "acceleratorCount": 1, "omicsResourceWaitTimeoutInMin": 45},
      {"acceleratorType": "nvidia-l4", "acceleratorCount": 1},
      {"cpu": 32, "memory": "128 GiB"}
    ]
  }
}

task merge_counts {
  input {
    File script
    String image
    Array[File] counts
    Int k
    Int top
  }

  command <<<
    python3 '~{script}' merge -k ~{k} --top ~{top} ~{sep(" ", squote(counts))} > top_kmers.tsv
  >>>

  output {
    File table = "top_kmers.tsv"
  }

  runtime {
    container: image
    cpu: 1
    memory: "1 GiB"
  }
}
