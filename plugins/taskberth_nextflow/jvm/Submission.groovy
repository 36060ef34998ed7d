package taskberth

import java.nio.file.Path

import nextflow.processor.TaskBean
import nextflow.processor.TaskRun
import nextflow.script.params.ValueInParam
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
            made_files: holders(task).findAll { !(it.sourceObj instanceof Path) }*.stageName,
            values: values(task),
            environment: bean.environment,
            bin_dirs: bean.binDirs*.toString(),
            outputs: Outputs.of(task).declared(),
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
            eval: bean.outputEvals ?: null,
            module: bean.moduleNames ?: null,
            conda: bean.condaEnv?.fileName,
            spack: bean.spackEnv?.fileName,
        ].findAll { it.value != null }.collectEntries { [it.key, it.value.toString()] }
    }

    /** A typed process does not set its files apart from its other inputs. */
    private static Map values(TaskRun task) {
        def isTyped = TypedOutputs.appliesTo(task)
        task.inputs.findAll { isTyped || it.key instanceof ValueInParam }
            .collectEntries { [it.key.name, Directives.plain(it.value)] }
    }

    private static Collection holders(TaskRun task) {
        def files = task.inputFiles
        files instanceof Map ? files.values().collectMany { it } : files  // a list from 25.10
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
