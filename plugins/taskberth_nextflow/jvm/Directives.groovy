package taskberth

import java.nio.file.Path

import nextflow.container.ContainerHandler
import nextflow.processor.TaskConfig
import nextflow.processor.TaskProcessor
import nextflow.script.ScriptMeta
import nextflow.script.params.DefaultInParam
import nextflow.util.MemoryUnit

/** What a process asks for, as plain values. Nextflow has applied the config's precedence. */
class Directives {
    static final String ORDER = 'omicsResourceFallbackOrder', WAIT = 'omicsResourceWaitTimeoutInMin'
    static final String MAX_CPU = 'omicsMaxCpu', MAX_MEMORY = 'omicsMaxMemory'
    static final String RETRY = 'omicsRetryOn5xx'
    static final List<String> ADDED = [ORDER, WAIT, MAX_CPU, MAX_MEMORY, RETRY]
    private static final List<String> GLOBALS =
        ['params', 'workflow', 'launchDir', 'projectDir', 'baseDir', 'moduleDir', 'workDir']

    /** Before any task exists. */
    static Map describe(TaskProcessor process, boolean foresees) {
        def config = process.config
        def written = ['cpus', 'memory', 'accelerator', 'resourceLimits', 'containerOptions',
                       'hints', *ADDED].collect { config.get(it) } + [config.get('ext')?.get(ORDER)]
        def images = new ContainerHandler(process.session.getContainerConfig('docker'))
        [
            name: process.name,
            file: ScriptMeta.get(process.ownerScript).scriptPath.toString(),
            request: known(process, written, foresees) { request(it) },
            image: known(process, config.get('container'), foresees) {
                def name = it.getContainer() ? it.getContainer().toString() : null
                name ? Containers.image(name, images.normalizeImageName(name)) : null
            },
            has_inputs: hasInputs(config.getInputs()),
            may_be_skipped: config.get('when') != null || config.get('storeDir') != null ||
                !(config.get('errorStrategy').toString().toLowerCase() in ['terminate', 'finish']),
        ]
    }

    static Map request(TaskConfig config) {
        def order = [config, config.get('ext'), config.get('hints')].findResult { it?.get(ORDER) }
        def accelerator = config.getAccelerator()
        [
            order: order instanceof List ? order.collect { profile(it) } : plain(order),
            cpus: config.hasCpus() ? config.getCpus() : null,
            memory_bytes: config.getMemory()?.toBytes(),
            accelerator_count: accelerator ? accelerator.request : null,
            accelerator_type: accelerator?.type,
            wait_minutes: plain(config.get(WAIT)),
            max_cpus: plain(config.get(MAX_CPU)),
            max_memory: size(config.get(MAX_MEMORY)),
            container_options: config.getContainerOptions() ?: '',
        ]
    }

    /** As JSON can hold it, with each file by its name alone. */
    static Object plain(Object value) {
        if (value == null || value instanceof Boolean) return value
        if (value instanceof Number && Double.isFinite(value.doubleValue())) return value
        if (value instanceof Path) return String.valueOf(value.fileName)
        if (value instanceof Map) return value.collectEntries { k, v -> [k.toString(), plain(v)] }
        if (value instanceof Collection) return value.collect { plain(it) }
        value.toString()
    }

    private static boolean hasInputs(Object inputs) {
        inputs instanceof List ? inputs.any { !(it instanceof DefaultInParam) } : inputs.size() > 0
    }

    /** Null if they are dynamic. To foresee is to try a first attempt's, with no inputs. */
    private static Object known(
            TaskProcessor process, Object written, boolean foresees, Closure read) {
        def config = process.config.createTaskConfig()
        if (!isDynamic(written)) return read(config)
        if (!foresees) return null
        config.putAll([process: process.name, attempt: 1])
        config.setContext([:].withDefault { String name ->
            if (!(name in GLOBALS)) throw new IllegalStateException(name)
            process.ownerScript.binding.getVariable(name)
        })
        try {
            return read(config)
        } catch (Exception ignored) {
            return null
        }
    }

    private static Object profile(Object written) {
        if (!(written instanceof Map)) return plain(written)
        written.collectEntries { key, value ->
            [key.toString(), key.toString() in ['memory', MAX_MEMORY] ? size(value) : plain(value)]
        }
    }

    private static Object size(Object written) {
        try {
            def size = written instanceof CharSequence ? new MemoryUnit("$written".trim()) : written
            if (size instanceof MemoryUnit) return [bytes: size.toBytes()]
        } catch (IllegalArgumentException ignored) {
            // passed on as written, for the server to report
        }
        plain(written)
    }

    private static boolean isDynamic(Object value) {
        if (value instanceof Map) return isDynamic(value.values())
        if (value instanceof GString) return isDynamic(value.values as List)
        value instanceof Collection ? value.any { isDynamic(it) } : value instanceof Closure
    }
}
