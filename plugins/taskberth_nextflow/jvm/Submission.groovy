package taskberth

import java.nio.file.Path

import nextflow.processor.TaskBean
import nextflow.processor.TaskRun
import nextflow.script.params.DefaultOutParam
import nextflow.script.params.FileOutParam
import nextflow.script.params.ValueInParam
import nextflow.script.params.ValueOutParam
import nextflow.secret.SecretsLoader

/** A task as the fields of the message Submit. */
class Submission {
    static Map of(TaskRun task, TaskBean bean) {
        def docker = bean.containerConfig
        [
            process: task.processor.name,
            index: task.index,
            name: task.name,
            folder: task.workDir.toString(),
            image: bean.containerImage,
            request: Directives.request(task.config),
            run_options: docker.runOptions?.toString() ?: '',
            passed_variables: names(docker.envWhitelist ?: []),
            secrets: secrets(bean.secretNames),
            time_ms: task.config.getTime()?.toMillis(),
            retries_interruptions: "${task.config.get(Directives.RETRY)}" != 'false',
            cacheable: task.processor.isCacheable(),
            has_store_dir: bean.targetDir != bean.workDir,
            in_scratch: bean.scratch != null,
            stage_mode: bean.stageInMode ?: 'symlink',
            files: bean.inputFiles.collectEntries { name, path -> [name, path.toString()] },
            made_files: task.inputFiles.values().collectMany { it }
                .findAll { !(it.sourceObj instanceof Path) }*.stageName,
            values: task.inputs.findAll { it.key instanceof ValueInParam }
                .collectEntries { [it.key.name, Directives.plain(it.value)] },
            environment: bean.environment,
            bin_dirs: bean.binDirs*.toString(),
            outputs: task.outputs.keySet().findResults { declaration(it, task) },
            texts: texts(bean),
        ]
    }

    /** All else that the wrapper is made from. */
    private static Map texts(TaskBean bean) {
        [
            script: bean.script,
            stdin: bean.input,
            shell: bean.shell,
            beforeScript: bean.beforeScript,
            afterScript: bean.afterScript,
            stageOutMode: bean.stageOutMode,
            eval: bean.hasProperty('outputEvals') ? bean.outputEvals ?: null : null,  // from 24.04
            module: bean.moduleNames ?: null,
            conda: bean.condaEnv?.fileName,
            spack: bean.spackEnv?.fileName,
        ].findAll { it.value != null }.collectEntries { [it.key, it.value.toString()] }
    }

    /** Null for an output that the task itself does not make. */
    private static Map declaration(Object output, TaskRun task) {
        if (output instanceof ValueOutParam || output instanceof DefaultOutParam) return null
        if (!(output instanceof FileOutParam)) return [(output.class.simpleName): output.name]
        def options = ['glob', 'hidden', 'includeInputs', 'type', 'maxDepth', 'followLinks']
        [path: output.getFilePatterns(task.context, task.workDir)*.toString()] +
            options.collectEntries { [it, output[it]] }
    }

    private static List<String> names(Object listed) {
        [listed].flatten().join(',').tokenize(', ')
    }

    private static Map secrets(List<String> names) {
        if (!names || !SecretsLoader.isEnabled()) return [:]
        def provider = SecretsLoader.instance.load()
        names.collectEntries { [it, provider.getSecret(it)?.value] }
    }
}
