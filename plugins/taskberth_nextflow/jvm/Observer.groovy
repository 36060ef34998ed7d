package taskberth

import nextflow.Session
import nextflow.exception.AbortSignalException
import nextflow.processor.TaskProcessor
import nextflow.trace.TraceObserverV2
import nextflow.trace.event.TaskEvent

/** Tells the server when the run begins and how it ends. */
class Observer implements TraceObserverV2 {
    Session session
    Redirection redirection
    boolean foresees
    private final Server server = TaskberthPlugin.server
    private final List<TaskProcessor> processes = []

    @Override
    void onFlowCreate(Session ignored) {
        orAbort { redirection.applyToDeclaredParams(session) }
    }

    @Override
    void onProcessCreate(TaskProcessor process) {
        orAbort { redirection.applyTo(process) }
        if (process.executor instanceof TaskberthExecutor) processes << process
    }

    @Override
    void onFlowBegin() {
        orAbort { begin() }
    }

    @Override
    void onFlowError(TaskEvent event) {
        if (session.aborted) server.end(state(), cause())
        else if (session.cancelled) server.tell('StartNoMore', [:])
    }

    @Override
    void onFlowComplete() {
        server.end(state(), cause())
        server.awaitExit()
    }

    protected void begin() {
        def described = processes.collect { Directives.describe(it, foresees) }
        def begun = server.require('Begin', [processes: described])
        processes.each {
            it.executor.usesContainers = begun.uses_containers
            if (it.name in begun.given_copies) it.config.put('stageInMode', 'copy')
        }
    }

    /** Nextflow hides what an observer throws, and goes on. */
    private void orAbort(Closure step) {
        try {
            step()
        } catch (Exception error) {
            Server.log.error(error.message ?: error.toString(), error)
            session.abort(error)
        }
    }

    private String cause() {
        (session.fault?.error ?: session.error)?.message
    }

    private String state() {
        if (session.error instanceof AbortSignalException) return 'cancelled'
        session.success ? 'succeeded' : 'failed'
    }
}
