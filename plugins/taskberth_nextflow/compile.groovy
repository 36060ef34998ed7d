// Compiles `files` into the plugin `folder`, which appears whole or not at all.

import java.nio.file.FileSystemException
import java.nio.file.Files

import nextflow.NextflowMeta
import org.codehaus.groovy.control.CompilationFailedException
import org.codehaus.groovy.control.CompilationUnit
import org.codehaus.groovy.control.CompilerConfiguration

def draft = Files.createDirectories(folder.resolveSibling("draft-${UUID.randomUUID()}"))
try {
    def classes = draft.resolve('classes').toFile()
    def unit = new CompilationUnit(
        new CompilerConfiguration(targetDirectory: classes, sourceEncoding: 'UTF-8'))
    files.findAll { it.name.endsWith('.groovy') }.each { unit.addSource(it) }
    unit.compile()
    def meta = new File(classes, 'META-INF')
    meta.mkdir()
    files.findAll { !it.name.endsWith('.groovy') }.each { new File(meta, it.name).bytes = it.bytes }
    Files.move(draft, folder)
} catch (CompilationFailedException error) {
    throw new IllegalStateException(
        "taskberth does not work with Nextflow ${NextflowMeta.instance.version}. " +
        "Set NXF_VER=26.10.9, or upgrade taskberth.\n$error.message")
} catch (FileSystemException error) {
    if (!Files.exists(folder)) throw error  // else another run was first
} finally {
    draft.toFile().deleteDir()
}
