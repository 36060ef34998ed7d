package taskberth

import nextflow.Session
import nextflow.exception.AbortSignalException
import nextflow.processor.TaskHandler
import nextflow.processor.TaskProcessor
import nextflow.trace.TraceObserver
import nextflow.trace.TraceObserverFactory
import nextflow.trace.TraceRecord
import org.pf4j.Extension

/** Runs before the script is read, and first, as Nextflow's own factories fix where reports go. */
@Extension(ordinal = -1)
class ObserverFactory implements TraceObserverFactory {
    @Override
    Collection<TraceObserver> create(Session session) {
        def opened = TaskberthPlugin.server.require('Open', [
            script: session.baseDir.resolve(session.scriptName).toString(),
            project_dir: session.baseDir.toString(),
            work_dir: session.workDir.toUriString(),
            engine: nextflow.NextflowMeta.instance.version.toString(),
            params: Directives.plain(session.config.params ?: [:]),
            runtime: Containers.adopt(session),
        ])
        RemotePaths.schemes = opened.schemes
        def redirection = new Redirection(opened)
        redirection.applyTo(session)
        [new Observer(session: session, redirection: redirection, foresees: opened.foresees)]
    }
}

/** Tells the server when the run begins and how it ends. */
class Observer implements TraceObserver {
    Session session
    Redirection redirection
    boolean foresees
    private final Server server = TaskberthPlugin.server
    private final List<TaskProcessor> processes = []

    @Override
    void onProcessCreate(TaskProcessor process) {
        redirection.applyTo(process)
        if (process.executor instanceof TaskberthExecutor) processes << process
    }

    @Override
    void onFlowBegin() {
        def described = processes.collect { Directives.describe(it, foresees) }
        def begun = server.require('Begin', [processes: described])
        processes.each {
            it.executor.usesContainers = begun.uses_containers
            if (it.name in begun.given_copies) it.config.put('stageInMode', 'copy')
        }
    }

    @Override
    void onFlowError(TaskHandler handler, TraceRecord trace) {
        if (session.aborted) server.end(state())
        else if (session.cancelled) server.tell('StartNoMore', [:])
    }

    @Override
    void onFlowComplete() {
        server.end(state())
        server.awaitExit()
    }

    private String state() {
        if (session.error instanceof AbortSignalException) return 'cancelled'
        session.success ? 'succeeded' : 'failed'
    }
}
