package taskberth

import java.nio.file.Path

import groovy.transform.CompileStatic
import groovy.transform.InheritConstructors
import nextflow.exception.ProcessException
import nextflow.exception.ProcessRetryableException
import nextflow.exception.ProcessUnrecoverableException
import nextflow.processor.TaskBean
import nextflow.processor.TaskHandler
import nextflow.processor.TaskRun
import nextflow.processor.TaskStatus

/** Nextflow retries this whatever the errorStrategy. */
@InheritConstructors
class Interruption extends ProcessException implements ProcessRetryableException {}

/** One attempt of one task. */
class Handler extends TaskHandler {
    private final TaskberthExecutor executor
    private volatile boolean started
    private volatile Map ending

    Handler(TaskRun task, TaskberthExecutor executor) {
        super(task)
        this.executor = executor
    }

    @Override
    void submit() {
        def bean = Wrapper.beanOf(task, task.container && executor.usesContainers)
        task.stdout = task.workDir.resolve(TaskRun.CMD_OUTFILE)
        task.stderr = task.workDir.resolve(TaskRun.CMD_ERRFILE)
        def remote = bean.inputFiles.findAll { it.value instanceof RemotePath }
        if (!remote) {
            pass(bean)
            return
        }
        status = TaskStatus.SUBMITTED
        executor.server.send('Fetch', [uris: remote.values()*.uriText()]) { Map reply ->
            inBackground {
                if (reply.type != 'Fetched') return end(reply)
                remote.eachWithIndex { name, path, i ->
                    bean.inputFiles[name] = Path.of(reply.paths[i])
                }
                pass(bean)
            }
        }
    }

    protected void pass(TaskBean bean) {
        def fields = Submission.of(task, bean)
        new Wrapper(bean).build()
        status = TaskStatus.SUBMITTED
        executor.server.send('Submit', fields) { Map reply -> receive(reply) }
    }

    // These two are called for every waiting task whenever any task ends.
    @Override
    @CompileStatic
    boolean checkIfRunning() {
        if (!(started && isSubmitted())) return false
        setStatus(TaskStatus.RUNNING)
        return true
    }

    @Override
    @CompileStatic
    boolean checkIfCompleted() {
        ending != null && (!started || isRunning()) && complete()
    }

    /** Nextflow kills tasks only as the run ends, when the server stops them all. */
    @Override
    protected void killTask() {}

    /** maxSubmitAwait would abandon a task that then runs all the same. */
    @Override
    @CompileStatic
    boolean isSubmitTimeout() { false }

    protected void receive(Map reply) {
        started |= reply.type in ['Started', 'Ended']
        if (reply.type == 'Ended' && reply.exit_code == 0 &&
                (reply.wants_outputs || task.targetDir != task.workDir)) {
            inBackground { handOverOutputs(reply) }
        } else if (reply.type != 'Started') {
            end(reply)
        }
    }

    /** Off the thread that reads replies. */
    protected void inBackground(Closure work) {
        executor.helpers.execute {
            try {
                work()
            } catch (Throwable error) {
                def message = error.message ?: error.toString()
                end(type: 'Failed', message: message, retry: 'as declared')
            }
        }
    }

    /** Before Nextflow publishes them, which may move them. */
    protected void handOverOutputs(Map reply) {
        if (reply.wants_outputs) {
            def paths = Outputs.of(task).paths()
            def fields = [process: task.processor.name, index: task.index, paths: paths]
            executor.server.send('Store', fields) { end(reply) }
        } else {
            Wrapper.moveToStoreDir(task)
            end(reply)
        }
    }

    protected void end(Map reply) {
        ending = reply
        executor.signal()
    }

    protected boolean complete() {
        status = TaskStatus.COMPLETED
        if (ending.type == 'Dropped') {
            // Nextflow does the same to those left when it aborts.
            if (!executor.session.aborted && executor.monitor.evict(this)) {
                task.aborted = true
                executor.session.notifyTaskComplete(this)
            }
            return false
        }
        if (ending.exit_code != null) task.exitStatus = ending.exit_code as int
        if (ending.retry == 'never') throw new ProcessUnrecoverableException(ending.message)
        if (ending.retry == 'always') {
            task.failCount -= 1  // so that it does not count toward maxRetries
            task.error = new Interruption(ending.message)
        } else if (ending.message) {
            task.error = new ProcessException(ending.message)
        }
        return true
    }
}
