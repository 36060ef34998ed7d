package taskberth

import java.lang.reflect.Modifier

import nextflow.script.dsl.ProcessDsl
import org.codehaus.groovy.ast.ClassHelper
import org.codehaus.groovy.ast.ClassNode
import org.codehaus.groovy.ast.Parameter

/** Nextflow has no hook for new directives, so they are added wherever it looks one up. */
class Grammar {
    // The strict parser's. Held here, as Groovy's cache would drop it and make another.
    private static final ClassNode DSL = ClassHelper.makeCached(ProcessDsl.DirectiveDsl)

    static void addDirectives(List<String> names) {
        // Each pair is the name from 25.10, and the name before.
        first('nextflow.script.dsl.ProcessBuilder', 'nextflow.script.ProcessConfig')
            .DIRECTIVES.addAll(names)
        Map options = first('nextflow.config.spec.SpecNode', 'nextflow.config.schema.SchemaNode')
            .ROOT.children().process.children()
        DSL.methods  // fills it in
        names.each { name ->
            options[name] = options.tag  // only so that a config's use of it draws no warning
            Parameter[] takes = [new Parameter(ClassHelper.OBJECT_TYPE, 'value')]
            DSL.addMethod(
                name, Modifier.PUBLIC, ClassHelper.VOID_TYPE, takes, new ClassNode[0], null)
        }
    }

    private static Class first(String name, String otherwise) {
        try {
            return Class.forName(name)
        } catch (ClassNotFoundException ignored) {
            return Class.forName(otherwise)
        }
    }
}
