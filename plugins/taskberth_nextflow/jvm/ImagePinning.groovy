package taskberth

import nextflow.container.resolver.ContainerInfo
import nextflow.container.resolver.ContainerResolver
import nextflow.plugin.Plugins
import nextflow.plugin.Priority
import nextflow.processor.TaskRun

/** Adds the image's digest to the hash that -resume goes by, which has only the image's name. */
@Priority(-1000)
class ImagePinning implements ContainerResolver {
    private static final String MARK = ' pinned to '
    private static ContainerResolver usual

    @Delegate
    ContainerResolver getNext() {
        usual = usual ?:
            Plugins.getPriorityExtensions(ContainerResolver).find { !(it instanceof ImagePinning) }
    }

    @Override
    ContainerInfo resolveImage(TaskRun task, String name) {
        def info = next.resolveImage(task, name)
        def executor = task.processor.executor
        if (!(info?.target && executor instanceof TaskberthExecutor && executor.usesContainers)) {
            return info
        }
        def target = Containers.image(name, info.target)
        new ContainerInfo(info.source, target, info.hashKey + MARK + executor.digestOf(target))
    }

    boolean isContainerReady(String key) {
        next.isContainerReady(key.split(MARK)[0])
    }
}
