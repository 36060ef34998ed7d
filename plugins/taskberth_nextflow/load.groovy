// Starts the plugin in the Nextflow that evaluates this, and returns the executor's name.
// `sources` is the folder of the plugin's Groovy, and `python` an interpreter with taskberth.
//
// Each version of Nextflow compiles the plugin for itself, once. It is loaded by its path, so no
// registry is asked and the pipeline's own list of plugins is left alone.

import nextflow.Const
import nextflow.NextflowMeta
import nextflow.exception.AbortOperationException
import nextflow.plugin.Plugins

def plugins = Plugins.manager  // null under commands that run nothing, such as `nextflow config`
if (plugins && !plugins.getPlugin('taskberth')) {
    def version = NextflowMeta.instance.version
    if (!version.matches('>=25.04')) {
        throw new AbortOperationException(
            "taskberth needs Nextflow 25.04 or later, and this is $version. Run `nextflow " +
            'self-update`, and unset NXF_VER')
    }
    def files = new File(sources).listFiles().sort()
    def build = "$version-${files*.getText('UTF-8').join().md5()}"
    def folder = Const.APP_HOME_DIR.resolve("taskberth/$build")
    if (!folder.toFile().exists()) {
        binding.files = files
        binding.folder = folder
        evaluate(new File(sources, '../compile.groovy'))
    }
    plugins.loadPlugin(folder)
    plugins.getPlugin('taskberth').plugin.python = python
    plugins.startPlugin('taskberth')
}
'taskberth'
