import java.util.concurrent.CancellationException
import qupath.lib.io.GsonTools

/** Runs the Python that settings.json names, in a process of its own. */
class Python {
    /** Starts each line on which the bridge reports the completed fraction. */
    static final String PROGRESS_PREFIX = 'myelinscope progress '
    static final String ADDRESS_PREFIX = 'myelinscope address '
    static final int PROTOCOL = 5
    final String executable

    Python(File scriptDirectory) {
        executable = readSettings(scriptDirectory).python
        if (!executable || !new File(executable).isFile()) {
            throw new IllegalStateException("myelinscope's Python was not found (${executable ?: 'none is set'}). " +
                'Choose Extensions > myelinscope > Set up Python... or, if there is no such item, run ' +
                '"myelinscope qupath install" in a terminal.')
        }
    }

    private static Map readSettings(File scriptDirectory) {
        def file = new File(scriptDirectory, 'settings.json')
        return file.isFile() ? readJson(file) : [:]
    }

    /**
     * Returns the response of myelinscope.cli.bridge, which may write further files into `directory`.
     * `onAddress` receives the address of a server that the request starts.
     */
    Map sendRequest(Map request, File directory, Progress progress, Closure onAddress = null) {
        new File(directory, 'request.json').setText(GsonTools.getInstance().toJson(request + [protocol: PROTOCOL]), 'UTF-8')
        runProcess(directory, progress, onAddress)
        return readJson(new File(directory, 'answer.json'))
    }

    private void runProcess(File directory, Progress progress, Closure onAddress) {
        def builder = new ProcessBuilder([executable, '-X', 'utf8', '-m', 'myelinscope.cli.bridge'])
        builder.environment().put('PYTHONIOENCODING', 'utf-8')
        Process process = builder.directory(directory).redirectErrorStream(true).start()
        progress.onCancel {
            def processTree = [process.toHandle()] + process.descendants().toList()
            processTree.each { it.destroyForcibly() }
        }
        def outputLines = []
        try {
            process.inputStream.eachLine('UTF-8') { String line ->
                if (line.startsWith(PROGRESS_PREFIX)) {
                    progress.setFraction((line - PROGRESS_PREFIX).toDouble())
                } else if (line.startsWith(ADDRESS_PREFIX)) {
                    onAddress(line - ADDRESS_PREFIX)
                } else if (line.trim()) {
                    outputLines << line.trim()
                }
            }
        } catch (IOException error) {
            if (!progress.cancelled) throw error
        }
        int status = process.waitFor()
        if (progress.cancelled) throw new CancellationException()
        if (status != 0) {
            def errors = outputLines.findAll { it.startsWith('myelinscope: ') }.collect { it - 'myelinscope: ' }
            throw new IllegalStateException(
                errors ? errors.join('\n') : "Python stopped with status $status:\n${outputLines.takeRight(15).join('\n')}")
        }
    }

    private static Map readJson(File file) {
        return GsonTools.getInstance().fromJson(file.getText('UTF-8'), Map)
    }
}
