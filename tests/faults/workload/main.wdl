version 1.1

workflow faults {
  input {
    File script
    File text
  }
  call on_cpus as first { input: script, name = "first", texts = [text] }
  scatter (name in ["a", "b", "c"]) {
    call on_a_card { input: script, name, text = first.made }
  }
  call on_cpus as last { input: script, name = "last", texts = on_a_card.made }
  output { File made = last.made }
}

task on_cpus {
  input {
    File script
    String name
    Array[File] texts
  }
  command <<< sh ~{script} ~{name} ~{sep(" ", texts)} >>>
  runtime { container: "lab/tiny:1" }
  output { File made = "~{name}.txt" }
}

task on_a_card {
  input {
    File script
    String name
    File text
  }
  command <<< sh ~{script} ~{name} ~{text} >>>
  runtime {
    container: "lab/tiny:1"
    omicsTimeout: "1h"
    omicsResourceFallbackOrder: [{"acceleratorType": "nvidia-l4", "acceleratorCount": 1}, {"cpu": 1}]
  }
  output { File made = "~{name}.txt" }
}
