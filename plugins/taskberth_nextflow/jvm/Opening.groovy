package taskberth

import groovy.transform.Memoized
import nextflow.NextflowMeta
import nextflow.Session
import nextflow.trace.TraceObserver
import nextflow.trace.TraceObserverFactory
import nextflow.trace.TraceObserverFactoryV2
import nextflow.trace.TraceObserverV2
import org.pf4j.Extension

/** Runs before the script is read, and first, as Nextflow's own factories fix where reports go. */
@Extension(ordinal = -1)
class Opening implements TraceObserverFactoryV2 {
    @Override
    Collection<TraceObserverV2> create(Session session) { [open(session)] }

    @Memoized
    static Observer open(Session session) {
        def opened = TaskberthPlugin.server.require('Open', [
            script: session.baseDir.resolve(session.scriptName).toString(),
            project_dir: session.baseDir.toString(),
            work_dir: session.workDir.toUriString(),
            engine: NextflowMeta.instance.version.toString(),
            params: Directives.plain(session.config.params ?: [:]),
            runtime: Containers.adopt(session),
        ])
        RemotePaths.schemes = opened.schemes
        def redirection = new Redirection(opened)
        redirection.applyTo(session)
        new Observer(session: session, redirection: redirection, foresees: opened.foresees)
    }
}

/** In 25.04, Nextflow's own factories are of this older kind, which runs before the other. */
@Extension(ordinal = -1)
class EarlyOpening implements TraceObserverFactory {
    @Override
    Collection<TraceObserver> create(Session session) {
        Opening.open(session)
        []
    }
}
