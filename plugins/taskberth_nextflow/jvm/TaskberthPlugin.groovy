package taskberth

import ch.qos.logback.core.ConsoleAppender
import ch.qos.logback.core.filter.Filter
import ch.qos.logback.core.spi.FilterReply
import nextflow.plugin.BasePlugin
import nextflow.util.LoggerHelper
import org.pf4j.PluginWrapper
import org.slf4j.Logger
import org.slf4j.LoggerFactory

class TaskberthPlugin extends BasePlugin {
    static String python
    static Server server

    TaskberthPlugin(PluginWrapper wrapper) {
        super(wrapper)
    }

    @Override
    void start() {
        super.start()
        server = new Server(python)  // now, so that it loads while Nextflow does
        Grammar.addDirectives(Directives.ADDED)
        if (System.getenv('NXF_TASKBERTH_CHOICES')) logToStandardError()
    }

    /** `taskberth run` keeps standard output for results, and passes -quiet to hide the banner. */
    private static void logToStandardError() {
        LoggerHelper.setQuiet(false)
        LoggerFactory.getLogger(Logger.ROOT_LOGGER_NAME).iteratorForAppenders().each {
            if (it instanceof ConsoleAppender) {
                it.target = 'System.err'
                if (!System.getenv('NXF_TASKBERTH_VERBOSE')) it.addFilter(new NoSubmissions())
                it.start()
            }
        }
    }
}

/** taskberth's own lines say more. */
class NoSubmissions extends Filter {
    @Override
    FilterReply decide(Object event) {
        event.message ==~ /\[\S+\] (Re-s|S)ubmitted process > .*/
            ? FilterReply.DENY : FilterReply.NEUTRAL
    }
}
