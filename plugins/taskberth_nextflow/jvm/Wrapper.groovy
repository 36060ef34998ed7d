package taskberth

import nextflow.exception.ProcessException
import nextflow.executor.BashWrapperBuilder
import nextflow.processor.TaskBean
import nextflow.processor.TaskRun

/**
 * Nextflow's own .command.run, less the copying that must not happen while a GPU is held: the
 * server stages inputs beforehand, and outputs go to a storeDir afterwards.
 */
class Wrapper extends BashWrapperBuilder {
    private final boolean inScratch

    static TaskBean beanOf(TaskRun task, boolean inContainer) {
        def bean = task.toTaskBean()
        bean.environment.remove('CUDA_VISIBLE_DEVICES')  // it would name cards that others hold
        if (bean.targetDir != bean.workDir || "$bean.scratch" == 'false') bean.scratch = null
        if (inContainer) {  // these are the host's
            bean.condaEnv = bean.spackEnv = null
            bean.moduleNames = []
        }
        return bean
    }

    static void moveToStoreDir(TaskRun task) {
        def mover = new ProcessBuilder('bash', TaskRun.CMD_RUN, 'nxf_unstage')
            .directory(task.workDir.toFile())
            .redirectErrorStream(true)
            .start()
        def output = mover.text
        if (mover.waitFor()) throw new ProcessException("Cannot fill the storeDir: $output")
    }

    Wrapper(TaskBean bean) {
        super(bean)
        inScratch = bean.scratch != null
    }

    @Override
    protected String getStageCommand() { inScratch ? super.getStageCommand() : 'true' }

    @Override
    protected String getUnstageCommand() { inScratch ? super.getUnstageCommand() : 'true' }
}
