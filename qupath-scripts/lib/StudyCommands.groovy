import java.util.concurrent.CancellationException
import qupath.fx.utils.FXUtils
import qupath.lib.gui.tools.GuiTools

/** The commands that work on a whole result directory or project. */
class StudyCommands extends CommandContext {
    static final List<String> NERVE_COLUMNS = ['animal', 'group']
    static final List<String> WELL_COLUMNS = ['well', 'group', 'plate', 'experiment']

    void setThresholds() {
        File results = requireResults()
        Map current = readSettings(results).thresholds
        if (!current) throw new IllegalStateException("$results holds cultures. Set their thresholds in Measure sheaths.")
        Map thresholds = Form.prompt(window, 'Set thresholds') { Form form ->
            form.addNumber('max_eccentricity', 'Maximum eccentricity', current.max_eccentricity, 'Unchanged')
            form.addNumber('min_solidity', 'Minimum solidity', current.min_solidity, 'Unchanged')
            form.addNumber('min_axon_area_um2', 'Minimum axon area (\u00b5m\u00b2)', current.min_axon_area_um2, 'Unchanged')
            form.addNote('A fiber whose axon fails a threshold is excluded: counted, but not measured. The thresholds ' +
                'apply to every slide of the study, and your corrections override them.')
        }
        runRequest('Applying the thresholds', [do: 'filter', results: results.path, thresholds: thresholds])
        syncImages(listScope(), results, false)
    }

    void openReviewPage() {
        File results = requireResults()
        Map settings = Form.prompt(window, 'Open review page') { Form form ->
            form.addText('reviewer', 'Reviewer', '', 'Your login name')
            form.addCheckBox('blind', 'Blind: hide the names of slides', false)
            form.addDirectory('slideDirectory', 'Slide directory', '', 'Only if the slides have moved')
        }
        saveCorrections()
        def request = [do: 'review', results: results.path, pid: ProcessHandle.current().pid()] + settings
        def python = new Python(scriptDirectory)
        Progress.runWithProgress(window.stage, 'Starting the review page', false) { Progress progress ->
            python.sendRequest(request, scratch, progress) { String address ->
                progress.showAddress(address) { new File(scratch, 'stop').createNewFile() }
                GuiTools.browseURI(new URI(address))
            }
        }
        syncImages(listScope(), results, false)
    }

    void assignAnimals() {
        SampleTable.prompt(window, requireProject(), 'Assign animals and groups', NERVE_COLUMNS,
            'Images of one animal get the same animal name: statistics count animals, not images.')
    }

    void assignWells() {
        SampleTable.prompt(window, requireProject(), 'Assign wells and groups', WELL_COLUMNS,
            'Images of one well get the same well name. Plate and experiment are optional.')
    }

    void openReport() {
        File results = requireResults()
        Map reportOptions = window ? promptForReportOptions(results) : [:]
        saveCorrections()
        def correctionLines = lines
        summaries = []
        lines = []
        Map response = runRequest('Writing the report', [do: 'report', results: results.path, options: reportOptions])
        lines = ["The report is $response.page"] + lines + correctionLines
        if (window) GuiTools.browseURI(new File(response.page).toURI())
    }

    void scoreModel() {
        runOnTracings('evaluate', 'Score model', 'myelinscope-scores', 'Scoring the model') { Form form ->
            form.addNote('The model is scored on the Axon and Myelin annotations in Validation rectangles.')
        }
    }

    void fineTuneModel() {
        runOnTracings('train', 'Fine-tune model', 'myelinscope-model', 'Fine-tuning the model') { Form form ->
            form.addNumber('steps', 'Steps', null, '1000')
            form.addNote('The model is trained on the Axon and Myelin annotations in Training rectangles, and scored ' +
                'in Validation rectangles. If you cancel, the same settings resume the training.')
        }
    }

    void runDemo() {
        if (project) Form.prompt(window, 'Run demo') { it.addNote('The demo closes the project, and opens a simulated nerve.') }
        File results = new File(System.getProperty('user.home'), 'QuPath/myelinscope-demo')
        Map response = runRequest('Simulating and measuring a nerve', [do: 'demo', results: results.path])
        image = FXUtils.callOnApplicationThread({
            window.setProject(null)
            if (!window.project) window.openImage(window.viewer, response.image, false, false)
            return window.project ? null : window.imageData
        })
        if (!image?.server?.getURIs()?.any { it.path.endsWith(new File(response.image).name) }) throw new CancellationException()
        project = null
        syncImages([currentTarget], results, false)
    }

    Map readSettings(File results) {
        return runRequest('Reading the settings', [do: 'settings', results: results.path])
    }

    /** Returns keywords of `myelinscope.report`. The project is the sample sheet, unless the user names a file. */
    Map promptForReportOptions(File results) {
        Map settings = readSettings(results)
        Map previous = settings.report
        List<Map<String, String>> rows = project ? project.imageList.collect { SampleTable.readMetadata(it) } : []
        def groups = rows.collect { row -> row.find { it.key.equalsIgnoreCase('group') }?.value }.findAll().unique()
        def factors = rows.collectMany { it.keySet() }.unique().findAll { !(it.toLowerCase() in NERVE_COLUMNS) }
        boolean hasSheet = previous.samples && new File(previous.samples).isFile() && !previous.samples.endsWith('.qpproj')
        Map values = Form.prompt(window, 'Open report') { Form form ->
            form.addFile('samples', 'Sample sheet', hasSheet ? previous.samples : '', "The project's groups")
            if (!groups && !hasSheet) form.addNote('No image has a group yet. To compare groups, assign them in the menu.')
            form.addSuggestions('control', 'Control group', previous.control, groups, "The first image's group")
            form.addChoice('test', 'Test', previous.test ?: settings.tests[0], settings.tests)
            if (!settings.hasWells) {
                form.addSuggestions('factor', 'Second factor', previous.factor, factors, 'None; for example sex or time')
                form.addCheckBox('paired', 'Paired: the same animals are in several groups', previous.paired as boolean)
            }
        }
        if (!values.samples && groups) {
            project.syncChanges()
            values.samples = project.path.toAbsolutePath().toString()
        }
        return values
    }

    /** Sends the request `action` with the annotations of every image, since Python cannot read QuPath's data files. */
    void runOnTracings(String action, String title, String directoryName, String progressTitle, Closure addFields) {
        def targets = listTargets()
        def projectPath = project.path.toAbsolutePath()
        Map settings = Form.prompt(window, title) { Form form ->
            form.addDirectory('output', 'Output directory', projectPath.resolveSibling(directoryName).toString(), null)
            form.addDirectory('model', 'Model', '', 'The shipped model')
            form.addChoice('myelin', 'Myelin', 'dark', ['dark', 'bright'])
            form.addPixelSize(targets)
            addFields(form)
        }
        Map states = targets.collectEntries { Target target ->
            target.saveIfOpen()  // Python reads the pixel size from the project file.
            def statePath = new File(scratch, "state-${target.entry.getID()}.json")
            ImageObjects.writeState(target.readHierarchy(), statePath)
            return [target.entryDirectory, statePath.path]
        }
        runRequest(progressTitle, [do: action, project: projectPath.toString(), states: states] + settings)
    }
}
