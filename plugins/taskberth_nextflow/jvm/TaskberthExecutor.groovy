package taskberth

import java.util.concurrent.ConcurrentHashMap
import java.util.concurrent.ExecutorService
import java.util.concurrent.Executors
import java.util.concurrent.ThreadFactory

import nextflow.exception.AbortOperationException
import nextflow.executor.Executor
import nextflow.processor.TaskHandler
import nextflow.processor.TaskMonitor
import nextflow.processor.TaskPollingMonitor
import nextflow.processor.TaskProcessor
import nextflow.processor.TaskRun
import nextflow.util.Duration
import nextflow.util.ServiceName
import org.pf4j.ExtensionPoint

@ServiceName('taskberth')
class TaskberthExecutor extends Executor implements ExtensionPoint {
    private static final int NO_QUEUE_LIMIT = 0  // or tasks that wait for GPUs would fill it
    private static final Duration POLL = Duration.of('100ms')

    Server server
    boolean usesContainers
    final ExecutorService collectors = Executors.newFixedThreadPool(
        4, { new Thread(it, 'taskberth outputs').tap { daemon = true } } as ThreadFactory)
    private final Map<String, String> imageDigests = new ConcurrentHashMap<>()

    @Override
    protected TaskMonitor createTaskMonitor() {
        def settings = hasProperty('config') ? [this.config] : []  // from 25.10
        TaskPollingMonitor.create(*[session, *settings, name, NO_QUEUE_LIMIT, POLL])
    }

    @Override
    protected void register() {
        server = new Server(session)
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

    void begin(List<TaskProcessor> processes) {
        def reply = server.ask('Begin', [
            script: session.workflowMetadata.scriptFile.toString(),
            project_dir: session.baseDir.toString(),
            work_dir: session.workDir.toUriString(),
            engine: session.workflowMetadata.nextflow.version.toString(),
            processes: processes.collect { Directives.describe(it) },
        ])
        if (reply.type != 'Begun') {
            throw new AbortOperationException(reply.message ?: 'taskberth could not start')
        }
        usesContainers = reply.uses_containers
    }

    /** If the image cannot be had, a text that matches no earlier run's; the task will say why. */
    String digestOf(String image) {
        imageDigests.computeIfAbsent(image) {
            server.ask('Pin', [image: image]).digest ?: UUID.randomUUID().toString()
        }
    }
}
