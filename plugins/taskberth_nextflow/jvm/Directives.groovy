package taskberth

import java.nio.file.Path

import nextflow.container.ContainerHandler
import nextflow.processor.TaskConfig
import nextflow.processor.TaskProcessor
import nextflow.script.ScriptMeta
import nextflow.util.MemoryUnit

/** What a process asks for, as plain values. Nextflow has already applied the config's precedence. */
class Directives {
    static final String ORDER = 'omicsResourceFallbackOrder', WAIT = 'omicsResourceWaitTimeoutInMin'

    /** Before any task exists. `request` is null if that depends on the task. */
    static Map describe(TaskProcessor process) {
        def config = process.config
        def written = ['cpus', 'memory', 'accelerator', 'resourceLimits', 'containerOptions', 'hints',
                       ORDER, WAIT].collect { config.get(it) } + [config.get('ext')?.get(ORDER)]
        [
            name: process.name,
            file: ScriptMeta.get(process.ownerScript).scriptPath.toString(),
            request: isDynamic(written) ? null : request(config.createTaskConfig()),
            image: image(process),
            has_inputs: config.inputs.any { it.class.simpleName != 'DefaultInParam' },
            may_be_skipped: config.get('when') != null || config.get('storeDir') != null ||
                !(config.get('errorStrategy').toString().toLowerCase() in ['terminate', 'finish']),
        ]
    }

    static Map request(TaskConfig config) {
        def order = [config.get(ORDER), config.get('ext')?.get(ORDER), config.get('hints')?.get(ORDER)]
            .find { it != null }
        def accelerator = config.getAccelerator()
        [
            order: order instanceof List ? order.collect { profile(it) } : plain(order),
            cpus: config.hasCpus() ? config.getCpus() : null,
            memory_bytes: config.getMemory()?.toBytes(),
            accelerator_count: accelerator ? accelerator.request : null,
            accelerator_type: accelerator?.type,
            wait_minutes: plain(config.get(WAIT)),
            container_options: config.getContainerOptions() ?: '',
        ]
    }

    /** As JSON can hold it, with each file by its name alone. */
    static Object plain(Object value) {
        if (value == null || value instanceof Boolean) return value
        if (value instanceof Number && Double.isFinite(value.doubleValue())) return value
        if (value instanceof Path) return String.valueOf(value.fileName)
        if (value instanceof Map) return value.collectEntries { k, v -> ["$k".toString(), plain(v)] }
        if (value instanceof Collection) return value.collect { plain(it) }
        value.toString()
    }

    private static String image(TaskProcessor process) {
        def written = process.config.get('container')
        if (!written || isDynamic(written)) return null
        def handler = new ContainerHandler(process.session.getContainerConfig('docker'))
        handler.normalizeImageName(written.toString())
    }

    private static Object profile(Object written) {
        def result = plain(written)
        if (written instanceof Map) {
            def memory = written.memory
            try {
                if (memory instanceof CharSequence) memory = new MemoryUnit(memory.toString().trim())
                if (memory instanceof MemoryUnit) result.memory = [bytes: memory.toBytes()]
            } catch (IllegalArgumentException ignored) {
                // passed on as written, for the server to report
            }
        }
        return result
    }

    private static boolean isDynamic(Object value) {
        if (value instanceof Map) return isDynamic(value.values())
        if (value instanceof GString) return isDynamic(value.values as List)
        value instanceof Collection ? value.any { isDynamic(it) } : value instanceof Closure
    }
}
