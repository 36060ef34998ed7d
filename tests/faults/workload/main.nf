process first_step {
    container 'lab/tiny:1'
    input: path program; path text
    output: path 'first.txt'
    script: "sh $program first $text"
}

process on_a_card {
    container 'lab/tiny:1'
    time '1h'
    omicsResourceFallbackOrder([[acceleratorType: 'nvidia-l4', acceleratorCount: 1], [cpus: 1]])
    input: path program; val name; path text
    output: path "${name}.txt"
    script: "sh $program $name $text"
}

process last_step {
    container 'lab/tiny:1'
    publishDir '/mnt/workflow/pubdir'
    input: path program; path texts
    output: path 'last.txt'
    script: "sh $program last $texts"
}

workflow {
    def program = file(params.script)
    def made = on_a_card(program, Channel.of('a', 'b', 'c'), first_step(program, file(params.text)))
    last_step(program, made.toSortedList { it.name })
}
