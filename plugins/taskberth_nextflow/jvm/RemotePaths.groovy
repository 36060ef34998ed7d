package taskberth

import java.nio.file.Path
import java.nio.file.Paths

import com.esotericsoftware.kryo.Kryo
import com.esotericsoftware.kryo.Serializer
import com.esotericsoftware.kryo.io.Input
import com.esotericsoftware.kryo.io.Output
import groovy.transform.CompileStatic
import nextflow.file.FileSystemPathFactory
import nextflow.plugin.Priority
import nextflow.util.SerializerRegistrant

/** Turns a URI into the local path that the settings map it to, or into a path in S3. */
@CompileStatic
@Priority(-1000)
class RemotePaths extends FileSystemPathFactory implements SerializerRegistrant {
    static volatile List<String> schemes = []

    @Override
    protected Path parseUri(String uri) {
        if (!schemes.any { uri.startsWith(it + '://') }) return null
        String found = TaskberthPlugin.server.require('Locate', [uri: uri]).get('location')
        if (found == null) return null
        found.startsWith('/') ? Paths.get(found) : RemotePath.parse(found)
    }

    @Override
    protected String toUriString(Path path) {
        path instanceof RemotePath ? ((RemotePath) path).uriText() : null
    }

    @Override
    protected String getBashLib(Path target) { null }

    @Override
    protected String getUploadCmd(String source, Path target) { null }

    /** For the values that Nextflow keeps for -resume. */
    @Override
    void register(Map<Class, Object> serializers) {
        serializers.put(RemotePath, RemotePathSerializer)
    }
}

@CompileStatic
class RemotePathSerializer extends Serializer<Path> {
    @Override
    void write(Kryo kryo, Output output, Path path) { output.writeString(path.toString()) }

    @Override
    Path read(Kryo kryo, Input input, Class<Path> type) { RemotePath.parse(input.readString()) }
}
