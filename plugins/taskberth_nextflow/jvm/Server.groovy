package taskberth

import java.util.concurrent.CompletableFuture
import java.util.concurrent.ConcurrentHashMap
import java.util.concurrent.CountDownLatch
import java.util.concurrent.atomic.AtomicLong

import com.google.gson.Gson
import com.google.gson.GsonBuilder
import groovy.transform.CompileStatic
import nextflow.Global
import nextflow.Session
import nextflow.exception.AbortOperationException
import org.slf4j.Logger
import org.slf4j.LoggerFactory

/** The run's Python process. messages.py describes what passes, a line of JSON each. */
@CompileStatic
class Server {
    // Nextflow shows only the loggers of its own package.
    static final Logger log = LoggerFactory.getLogger('nextflow.taskberth')
    private static final Gson JSON = new GsonBuilder().serializeNulls().create()

    private final Process process
    private final Writer requests
    private final CountDownLatch exited = new CountDownLatch(1)
    private final AtomicLong lastId = new AtomicLong()
    private final Map<String, Closure> listeners = new ConcurrentHashMap<>()
    private volatile boolean ending

    Server(String python) {
        process = new ProcessBuilder(python, '-Pm', 'taskberth_nextflow.server')
            .redirectError(ProcessBuilder.Redirect.INHERIT)
            .start()
        requests = process.outputStream.newWriter('UTF-8')
        Thread.startDaemon('taskberth replies') { readReplies() }
    }

    /** `listener` gets each reply, on the one thread that reads them. */
    void send(String type, Map fields, Closure listener) {
        String id = lastId.incrementAndGet().toString()
        listeners[id] = listener
        tell(type, fields + [id: id])
    }

    Map ask(String type, Map fields) {
        def answer = new CompletableFuture<Map>()
        send(type, fields) { Map reply -> answer.complete(reply) }
        return answer.get()
    }

    /** As `ask`, but a failure is thrown. */
    Map require(String type, Map fields) {
        def reply = ask(type, fields)
        if (reply.type in ['Failed', 'Dropped']) {
            throw new AbortOperationException(reply.message as String ?: 'taskberth has ended')
        }
        return reply
    }

    void tell(String type, Map fields) {
        String line = JSON.toJson(fields + [type: type])
        try {
            synchronized (requests) {
                requests.write(line + '\n')
                requests.flush()
            }
        } catch (IOException ignored) {
            dropListeners()
        }
    }

    /** The first state given stands. */
    void end(String state, String error) {
        ending = true
        tell('End', [state: state, error: error])
    }

    /** Returns once no task is left, and the cache has what it should keep. */
    void awaitExit() {
        exited.await()
    }

    private void readReplies() {
        try {
            process.inputStream.eachLine('UTF-8') { String line ->
                deliver(JSON.fromJson(line, Map))
            }
        } catch (IOException error) {
            log.debug("Cannot read from taskberth: $error")
        }
        int code = process.waitFor()
        exited.countDown()  // first, as an abort may call `awaitExit` on this thread
        def session = (Session) Global.session
        if (session && !ending && !session.aborted) {
            log.error("taskberth ended during the run, with exit code $code. Run it again")
            session.abort(new AbortOperationException('taskberth ended during the run'))
        }
        dropListeners()
    }

    private void deliver(Map reply) {
        if (reply.type == 'Log') {
            if (reply.warning) log.warn(reply.text as String)
            else log.info(reply.text as String)
        } else {
            def isLast = reply.type != 'Started'
            def listener = isLast ? listeners.remove(reply.id) : listeners[reply.id]
            listener?.call(reply)
        }
    }

    private void dropListeners() {
        listeners.keySet().each { listeners.remove(it)?.call([type: 'Dropped']) }
    }
}
