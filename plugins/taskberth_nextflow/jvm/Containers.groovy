package taskberth

import java.nio.file.Files
import java.nio.file.Path

import nextflow.Session

/**
 * The container engine that the config enables. The executor calls itself Docker's whichever that
 * is, as Nextflow would otherwise convert Apptainer's images itself.
 */
class Containers {
    private static final Map RUNTIMES =
        [podman: 'podman', apptainer: 'apptainer', singularity: 'apptainer']
    private static List<String> imageFolders = []

    /** Puts that engine's options in Docker's place, and returns its runtime. Null for Docker. */
    static String adopt(Session session) {
        def scope = RUNTIMES.keySet().find { "${session.config[it]?.enabled}" == 'true' }
        if (!scope) return null
        Map options = session.config[scope]
        session.config.docker = options.subMap(['registry', 'runOptions', 'envWhitelist'])
        if (RUNTIMES[scope] == 'apptainer') {
            imageFolders = ['libraryDir', 'cacheDir'].findResults {
                (options[it] ?: System.getenv("NXF_${scope}_$it".toUpperCase()))?.toString()
            }
        }
        RUNTIMES[scope]
    }

    /** A file if the name is one's, or Nextflow has made one of it. Else `inRegistry`. */
    static String image(String name, String inRegistry) {
        if (!name.contains('://') && name ==~ /.*\.(sif|simg|img)/) {
            return Path.of(name).toAbsolutePath().toString()
        }
        def stem = inRegistry.replaceFirst('^.*://', '').replaceFirst(/\.sif(?=:|$)/, '')
        def file = stem.replaceAll('[:/]', '-') + (name =~ /\.sif(:|$)/ ? '.sif' : '.img')
        def made = imageFolders.collect { Path.of(it, file).toAbsolutePath() }
        made.find { Files.isRegularFile(it) }?.toString() ?: inRegistry
    }
}
