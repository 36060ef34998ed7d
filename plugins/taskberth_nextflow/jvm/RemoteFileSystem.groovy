package taskberth

import java.nio.channels.SeekableByteChannel
import java.nio.file.AccessMode
import java.nio.file.CopyOption
import java.nio.file.DirectoryStream
import java.nio.file.FileSystem
import java.nio.file.FileSystems
import java.nio.file.Files
import java.nio.file.LinkOption
import java.nio.file.NoSuchFileException
import java.nio.file.OpenOption
import java.nio.file.Path
import java.nio.file.PathMatcher
import java.nio.file.Paths
import java.nio.file.StandardOpenOption
import java.nio.file.attribute.BasicFileAttributes
import java.nio.file.attribute.FileAttribute
import java.nio.file.attribute.FileTime
import java.nio.file.spi.FileSystemProvider

import groovy.transform.AutoImplement
import groovy.transform.CompileStatic
import nextflow.exception.AbortOperationException

/** S3, read-only and through the server. An object is downloaded only if it is read or staged. */
@CompileStatic
@AutoImplement(exception = UnsupportedOperationException)
class RemoteFileSystem extends FileSystem {
    static final FileSystem INSTANCE = new RemoteFileSystem()
    private static final FileSystemProvider PROVIDER = new RemoteProvider()

    FileSystemProvider provider() { PROVIDER }
    boolean isOpen() { true }
    boolean isReadOnly() { true }
    String getSeparator() { '/' }
    Set<String> supportedFileAttributeViews() { Collections.singleton('basic') }
    Path getPath(String first, String... more) { RemotePath.of(Paths.get(first, more)) }
    PathMatcher getPathMatcher(String pattern) { FileSystems.getDefault().getPathMatcher(pattern) }
}

@CompileStatic
@AutoImplement(exception = UnsupportedOperationException)
class RemoteProvider extends FileSystemProvider {
    String getScheme() { 's3' }
    boolean isHidden(Path path) { path.getFileName().toString().startsWith('.') }
    boolean isSameFile(Path one, Path other) { one.equals(other) }
    void checkAccess(Path path, AccessMode... modes) { inspect(path, false) }

    def <A extends BasicFileAttributes> A readAttributes(
            Path path, Class<A> type, LinkOption... options) {
        type.cast(new RemoteAttributes(inspect(path, false)))
    }

    DirectoryStream<Path> newDirectoryStream(
            Path folder, DirectoryStream.Filter<? super Path> filter) {
        List<Path> paths = []
        for (String name : (List<String>) inspect(folder, true).get('names')) {
            if (filter.accept(folder.resolve(name))) paths.add(folder.resolve(name))
        }
        new Listing(paths)
    }

    SeekableByteChannel newByteChannel(
            Path path, Set<? extends OpenOption> options, FileAttribute<?>... attributes) {
        if (options.contains(StandardOpenOption.WRITE)) refuse(path)
        inspect(path, false)
        def reply = TaskberthPlugin.server.require('Fetch', [uris: [uri(path)]])
        Files.newByteChannel(Paths.get(((List<String>) reply.get('paths'))[0]))
    }

    void createDirectory(Path path, FileAttribute<?>... attributes) { refuse(path) }
    void delete(Path path) { refuse(path) }
    void copy(Path source, Path target, CopyOption... options) { refuse(target) }
    void move(Path source, Path target, CopyOption... options) { refuse(target) }

    static void refuse(Path path) {
        throw new AbortOperationException(
            "taskberth does not write to ${uri(path)}. Map it under [uris] in the settings")
    }

    private static String uri(Path path) { ((RemotePath) path).uriText() }

    private static Map inspect(Path path, boolean listed) {
        def reply = TaskberthPlugin.server.require('Inspect', [uri: uri(path), listed: listed])
        if (!reply.get('kind')) throw new NoSuchFileException(uri(path))
        return reply
    }
}

@CompileStatic
class Listing implements DirectoryStream<Path> {
    private final List<Path> paths

    Listing(List<Path> paths) { this.paths = paths }

    Iterator<Path> iterator() { paths.iterator() }
    void close() {}
}

/** The message Inspected. What it leaves out is null or false. */
@CompileStatic
@AutoImplement
class RemoteAttributes implements BasicFileAttributes {
    private final Map reply

    RemoteAttributes(Map reply) { this.reply = reply }

    boolean isRegularFile() { reply.get('kind') == 'file' }
    boolean isDirectory() { reply.get('kind') == 'folder' }
    long size() { reply.get('size') as long }
    FileTime lastModifiedTime() { FileTime.fromMillis(reply.get('version') as long) }
}
