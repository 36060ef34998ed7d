package taskberth

import nextflow.Session
import nextflow.file.FileHelper
import nextflow.processor.TaskProcessor

/** Applies the message Opened: fills placeholders, and moves HealthOmics' export folders. */
class Redirection {
    // Not `env` or `process`: a run's own folder there would be in each task's cache key.
    private static final List<String> SCOPES =
        ['params', 'outputDir', 'trace', 'report', 'timeline', 'dag']

    private final Map<String, String> filled, folders

    Redirection(Map opened) {
        filled = opened.filled
        folders = opened.folders
    }

    void applyTo(Session session) {
        def config = session.config
        SCOPES.findAll { config.containsKey(it) }.each { config.put(it, changed(config.get(it))) }
        if (!config.outputDir) return
        session.outputDir = FileHelper.toCanonicalPath(config.outputDir)
        if (isExported(config.outputDir.toString())) {
            Map output = config.workflow?.output ?: [:]
            output += [mode: withoutLinks(output.mode)]
            config.workflow = (config.workflow ?: [:]) + [output: output]
        }
    }

    /** A script's `params` block, from 25.10, takes its values from these, not from the config. */
    void applyToDeclaredParams(Session session) {
        ['cliParams', 'configParams'].findAll { session.hasProperty(it) }.each {
            session[it] = changed(session[it])
        }
    }

    /** A publishDir may depend on its task, so it is changed as each task evaluates it. */
    void applyTo(TaskProcessor process) {
        def written = process.config.get('publishDir'), self = this
        if (!written) return
        def evaluate = {
            def entries = getDelegate().get('task').resolve('publishDir', written)
            entries instanceof List ? entries.collect { self.published(it) } : entries
        }
        process.config.putAll([publishDir: evaluate])  // `put` would take it for one entry's path
    }

    Object published(Object entry) {
        if (!(entry instanceof Map)) return entry
        def path = entry.path instanceof Closure ? entry.path.call() : entry.path
        String text = moved(path.toString())
        if (!isExported(text)) return entry + [path: path]
        def target = FileHelper.asPath(text)
        def isEnabled = "$entry.enabled" != 'false'
        if (isEnabled && target instanceof RemotePath) RemoteProvider.refuse(target)
        entry + [path: target, mode: withoutLinks(entry.mode)]
    }

    /** What is published there on AWS is a copy, never a link. */
    private boolean isExported(String target) {
        target.contains('://') || folders.values().any { isWithin(target, it) }
    }

    private static Object withoutLinks(Object mode) {
        mode in [null, 'symlink', 'rellink'] ? 'copy' : mode
    }

    private Object changed(Object value) {
        if (value instanceof Map) {
            def members = value.collectEntries { key, member -> [(key): changed(member)] }
            return members.every { key, member -> member.is(value.get(key)) || member == null }
                ? value : members
        }
        if (value instanceof List) {
            def members = value.collect { changed(it) }
            return members == value ? value : members
        }
        if (!(value instanceof CharSequence)) return value
        String text = moved(filled.getOrDefault(value.toString(), value.toString()))
        text == value.toString() ? value : text
    }

    private String moved(String text) {
        def found = folders.find { isWithin(text, it.key) }
        found ? found.value + text.substring(found.key.length()) : text
    }

    private static boolean isWithin(String path, String folder) {
        (path + '/').startsWith(folder + '/')
    }
}
