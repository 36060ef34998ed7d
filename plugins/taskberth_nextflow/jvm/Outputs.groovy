package taskberth

import java.nio.file.Path

import nextflow.processor.TaskRun
import nextflow.script.params.DefaultOutParam
import nextflow.script.params.FileOutParam
import nextflow.script.params.ValueOutParam

/** A task's outputs, for the cache: as declared beforehand, and as found afterwards. */
class Outputs {
    static Outputs of(TaskRun task) {
        TypedOutputs.appliesTo(task) ? new TypedOutputs(task: task) : new Outputs(task: task)
    }

    TaskRun task

    /** Those that the task itself makes. */
    List<Map> declared() {
        task.outputs.keySet().findResults { output ->
            if (output instanceof ValueOutParam || output instanceof DefaultOutParam) return null
            if (!(output instanceof FileOutParam)) return [(output.class.simpleName): output.name]
            def options = ['glob', 'hidden', 'includeInputs', 'type', 'maxDepth', 'followLinks']
            [path: output.getFilePatterns(task.context, task.workDir)*.toString()] +
                options.collectEntries { [it, output[it]] }
        }
    }

    /** Null if Nextflow finds them wanting, as it will report when it collects them again. */
    List<String> paths() {
        task.config.exitStatus = 0
        try {
            return collected()*.toString()
        } catch (Exception ignored) {
            return null
        } finally {
            task.canBind = false
        }
    }

    protected Collection<Path> collected() {
        task.processor.collectOutputs(task)
        task.getOutputsByType(FileOutParam).values()
            .collectMany { it instanceof Path ? [it] : it ?: [] }
    }
}

/**
 * Those of a typed process, from 25.10. They are expressions, which show their patterns but not
 * the options beside them. So whatever a pattern matches under any option is kept.
 */
class TypedOutputs extends Outputs {
    private static final Map WIDEST =
        [optional: true, hidden: true, includeInputs: true, type: 'any']

    static boolean appliesTo(TaskRun task) {
        task.respondsTo('hasTypedInputsOutputs') && task.hasTypedInputsOutputs()
    }

    @Override
    List<Map> declared() {
        if (!expressions()) return []
        [[patterns: task.outputFilesNames, env: task.outputEnvNames.toSorted()]]
    }

    /** Not by `collectOutputs`, which would send each topic its value a second time. */
    @Override
    protected Collection<Path> collected() {
        def resolver = make('TaskOutputResolver', task.processor.config.getOutputs().files, task)
        expressions().each { nextflow.extension.Bolts.resolveLazy(resolver, it) }
        def matched = [[:], [followLinks: false], [glob: false]].collectMany {
            make('TaskFileCollector', task.outputFilesNames, WIDEST + it, task).collect()
        }
        task.outputFiles + matched.findAll { !(it.name ==~ /\.(command\..*|exitcode)/) }
    }

    private List expressions() {
        def outputs = task.processor.config.getOutputs()
        (outputs.params + outputs.topics)*.lazyValue
    }

    /** By name, as 25.04 has no such classes. */
    protected static Object make(String name, Object... arguments) {
        Class.forName("nextflow.processor.$name").newInstance(arguments)
    }
}
