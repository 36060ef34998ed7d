// The same work as scatter.wdl; the image is lab/tiny:1.
process square {
    container 'lab/tiny:1'
    cpus 1
    memory '256 MB'

    input:
    val i

    output:
    path 'square.txt'

    script:
    "echo \$(( $i * $i )) > square.txt"
}

workflow {
    square(channel.of(1..(params.tasks as Integer)))
}
