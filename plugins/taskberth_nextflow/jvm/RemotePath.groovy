package taskberth

import java.nio.file.FileSystem
import java.nio.file.LinkOption
import java.nio.file.Path
import java.nio.file.Paths

import groovy.transform.AutoImplement
import groovy.transform.CompileStatic

/** An object or folder in S3, named /bucket/key as in Nextflow's own plugin. */
@CompileStatic
@AutoImplement(exception = UnsupportedOperationException)
class RemotePath implements Path {
    private final Path names

    static Path parse(String uri) { of(Paths.get(uri.replaceFirst('^s3:', ''))) }

    static Path of(Path names) { names == null ? null : new RemotePath(names) }

    RemotePath(Path names) { this.names = names }

    String uriText() { "s3:/${toAbsolutePath()}" }

    FileSystem getFileSystem() { RemoteFileSystem.INSTANCE }
    boolean isAbsolute() { names.isAbsolute() }
    Path getRoot() { of(names.getRoot()) }
    Path getFileName() { of(names.getFileName()) }
    Path getParent() { of(names.getParent()) }
    int getNameCount() { names.getNameCount() }
    Path getName(int index) { of(names.getName(index)) }
    Path subpath(int from, int to) { of(names.subpath(from, to)) }
    boolean startsWith(Path other) { other instanceof RemotePath && names.startsWith(local(other)) }
    boolean endsWith(Path other) { other instanceof RemotePath && names.endsWith(local(other)) }
    Path normalize() { of(names.normalize()) }
    Path resolve(Path other) { other.isAbsolute() ? other : of(names.resolve(local(other))) }
    Path relativize(Path other) { of(names.relativize(local(other))) }
    Path toAbsolutePath() { of(Paths.get('/').resolve(names)) }
    Path toRealPath(LinkOption... options) { toAbsolutePath().normalize() }
    URI toUri() { new URI('s3', "/${toAbsolutePath()}".toString(), null) }
    int compareTo(Path other) { names.compareTo(local(other)) }
    boolean equals(Object other) { other instanceof RemotePath && toString() == other.toString() }
    int hashCode() { names.hashCode() }
    String toString() { names.toString() }

    private static Path local(Path path) { Paths.get(path.toString()) }
}
