package taskberth

import java.nio.file.Path
import java.util.concurrent.ConcurrentHashMap
import java.util.concurrent.ExecutorService
import java.util.concurrent.Executors
import java.util.concurrent.ThreadFactory

import nextflow.executor.Executor
import nextflow.processor.TaskHandler
import nextflow.processor.TaskMonitor
import nextflow.processor.TaskPollingMonitor
import nextflow.processor.TaskRun
import nextflow.util.Duration
import nextflow.util.ServiceName
import org.pf4j.ExtensionPoint

@ServiceName('taskberth')
class TaskberthExecutor extends Executor implements ExtensionPoint {
    private static final int NO_QUEUE_LIMIT = 0  // or tasks that wait for GPUs would fill it
    private static final Duration POLL = Duration.of('100ms')

    final Server server = TaskberthPlugin.server
    boolean usesContainers
    final ExecutorService helpers = Executors.newFixedThreadPool(
        4, { new Thread(it, 'taskberth helper').tap { daemon = true } } as ThreadFactory)
    private final Map<String, String> imageDigests = new ConcurrentHashMap<>()

    @Override
    protected TaskMonitor createTaskMonitor() {
        def settings = hasProperty('config') ? [this.config] : []  // from 25.10
        TaskPollingMonitor.create(*[session, *settings, name, NO_QUEUE_LIMIT, POLL])
    }

    @Override
    TaskHandler createTaskHandler(TaskRun task) {
        new Handler(task, this)
    }

    // With these, Nextflow's wrapper starts no container and reads no file of secrets.
    @Override
    boolean isContainerNative() { true }

    @Override
    boolean isSecretNative() { true }

    @Override
    String containerConfigEngine() { 'docker' }

    /** Nextflow would copy these into the work folder. The server's downloads serve every run. */
    @Override
    boolean isForeignFile(Path path) { !(path instanceof RemotePath) && super.isForeignFile(path) }

    /** If the image cannot be had, a text that matches no earlier run's; the task will say why. */
    String digestOf(String image) {
        imageDigests.computeIfAbsent(image) {
            server.ask('Pin', [image: image]).digest ?: UUID.randomUUID().toString()
        }
    }
}
