package taskberth

import nextflow.Session
import nextflow.exception.AbortSignalException
import nextflow.processor.TaskHandler
import nextflow.processor.TaskProcessor
import nextflow.trace.TraceObserver
import nextflow.trace.TraceObserverFactory
import nextflow.trace.TraceRecord

class ObserverFactory implements TraceObserverFactory {
    @Override
    Collection<TraceObserver> create(Session session) {
        [new Observer(session: session)]
    }
}

/** Tells the executor's server when the run begins and how it ends. */
class Observer implements TraceObserver {
    Session session
    private final List<TaskProcessor> processes = []
    private TaskberthExecutor executor

    @Override
    void onProcessCreate(TaskProcessor process) {
        if (process.executor instanceof TaskberthExecutor) {
            executor = process.executor
            processes << process
        }
    }

    @Override
    void onFlowBegin() {
        executor?.begin(processes)
    }

    @Override
    void onFlowError(TaskHandler handler, TraceRecord trace) {
        if (session.aborted) executor?.server?.end(state())
        else if (session.cancelled) executor?.server?.tell('StartNoMore', [:])
    }

    @Override
    void onFlowComplete() {
        executor?.server?.end(state())
        executor?.server?.awaitExit()
    }

    private String state() {
        if (session.error instanceof AbortSignalException) return 'cancelled'
        session.success ? 'succeeded' : 'failed'
    }
}
