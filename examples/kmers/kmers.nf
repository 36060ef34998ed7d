// Finds the most frequent k-mers in simulated sequencing reads. Counting prefers an L40S, then an
// L4, then CPUs; the table is the same wherever it runs.

// As a path input, its content is part of each task's cache key.
params.script = "$projectDir/kmers.py"
// Built from containers/kmers.
params.image = 'taskberth-kmers:1'
params.seed = 1
params.shards = 4
params.reads_per_shard = 20000
params.k = 21
params.top = 10

process simulate_reads {
    container params.image
    cpus 1
    memory '1 GB'

    input:
    path program

    output:
    path 'reads-*.fastq'

    script:
    """
    python3 $program simulate --seed $params.seed --shards $params.shards \\
        --reads $params.reads_per_shard
    """
}

process count_kmers {
    container params.image
    omicsResourceFallbackOrder([
        [acceleratorType: 'nvidia-l40s', acceleratorCount: 1, omicsResourceWaitTimeoutInMin: 45],
        [acceleratorType: 'nvidia-l4', acceleratorCount: 1],
        [cpus: 32, memory: '128 GB'],
    ])

    input:
    path program
    path reads

    output:
    path '*.npy', emit: counts
    stdout emit: device

    // The program picks CuPy or NumPy by AWS_HEALTHOMICS_RESOURCE_TYPE, and prints what it ran on.
    script:
    """
    python3 $program count -k $params.k --output ${reads.baseName}.npy $reads
    """
}

process merge_counts {
    container params.image
    cpus 1
    memory '1 GB'
    publishDir '/mnt/workflow/pubdir'

    input:
    path program
    path counts

    output:
    path 'top_kmers.tsv'

    script:
    """
    python3 $program merge -k $params.k --top $params.top $counts > top_kmers.tsv
    """
}

workflow {
    def program = file(params.script)
    count_kmers(program, simulate_reads(program).flatten())
    count_kmers.out.device.view { device -> "counted on ${device.trim()}" }
    // In order of name, not of finishing, so that the command and its cache key stay the same.
    merge_counts(program, count_kmers.out.counts.toSortedList { counts -> counts.name })
}
