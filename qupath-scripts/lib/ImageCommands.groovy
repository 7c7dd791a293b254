import java.util.concurrent.CancellationException
import javafx.application.Platform
import org.locationtech.jts.io.WKTReader
import qupath.fx.dialogs.FileChoosers
import qupath.lib.common.ColorTools
import qupath.lib.objects.PathObject
import qupath.lib.objects.PathObjects
import qupath.lib.objects.classes.PathClass
import qupath.lib.regions.ImagePlane
import qupath.lib.roi.GeometryTools

/** The commands that measure images or change their objects. */
class ImageCommands extends CommandContext {
    /** The choice that keeps a measured slide's polarity, and means dark for a new slide. */
    static final String DEFAULT_MYELIN = 'as before, or dark'
    static final String FAULT_CLASS = 'Nerve fault'
    /** Kept until QuPath closes. The pixel size is not, since it would apply to another study unnoticed. */
    static final Map<String, String> SESSION_SETTINGS = [myelin: DEFAULT_MYELIN, model: '']
    /** The label and the default of each field of Python's SheathSettings that the dialog offers. */
    static final Map<String, List<String>> SHEATH_THRESHOLDS = [
        min_length_um: ['Minimum length (\u00b5m)', '12'],
        min_width_um: ['Minimum width (\u00b5m)', '1.5'],
        min_brightness: ['Minimum brightness (0 to 1)', '0.1'],
        nucleus_diameter_um: ['Nucleus diameter (\u00b5m)', '9'],
        fiber_angle_deg: ['Nanofiber angle (\u00b0)', 'estimated; 90 is vertical'],
    ]

    void segmentSelected() {
        def features = ImageObjects.toFeatures(listSelected().findAll { it.isAnnotation() })
        if (!features) throw new IllegalStateException('Select the annotations to measure in first.')
        segment([currentTarget], features)
    }

    void segmentImage() {
        segment([currentTarget], null)
    }

    void segmentProject() {
        segment(listTargets(), null)
    }

    void measureSheaths() {
        def targets = listScope()
        File results = findResultDirectory()
        Map settings = Form.prompt(window, 'Measure sheaths') { Form form ->
            form.addDirectory('results', 'Output directory', results.path, null)
            form.addPixelSize(targets)
            form.addText('markerChannel', 'Marker channel', '', 'A name or a number; by default MBP, O4 or red')
            form.addText('nucleiChannel', 'Nuclei channel', '', 'By default DAPI, Hoechst or blue')
            form.addDirectory('model', 'Model', '', "The well's last model, or the shipped one")
            SHEATH_THRESHOLDS.each { key, field -> form.addNumber(key, field[0], null, "As before, or ${field[1]}") }
            form.addCheckBox('reset', 'Reset stored settings', false)
        }
        Map thresholds = settings.subMap(SHEATH_THRESHOLDS.keySet()).findAll { it.value != null }
        Map request = [do: 'sheaths', images: targets*.toJson(), thresholds: thresholds] + settings
        if (runRequest('Measuring sheaths', request).any) syncImages(targets, new File(settings.results), false)
    }

    void importResults() {
        def targets = project ? listTargets() : [currentTarget]
        File results = findResultDirectory()
        if (window) results = FileChoosers.promptForDirectory('Result directory', results)
        if (!results) throw new CancellationException()
        syncImages(targets, results, false)
    }

    void reviewExcluded() {
        def fibers = FiberTools.listExcluded(requireImage().hierarchy)
        if (window && fibers) {
            Platform.runLater { new ReviewWindow(window, fibers).show() }
        } else {
            lines << "${fibers.size()} fibers are excluded and not yet reviewed."
            lines += fibers.collect { "${it.getID()} $it.pathClass" }
        }
    }

    void traceFiber() {
        FiberTools.createTracings(requireImage().hierarchy, listSelected())
    }

    void colorByGRatio() {
        FiberTools.toggleColors(requireImage().hierarchy)
    }

    /** Replaces the image's annotations of FAULT_CLASS with one for each detected fold and blurred area. */
    void showFaults() {
        def request = [results: requireResults().path, images: [currentTarget.toJson()]]
        String slide = runRequest('Reading the results', [do: 'match'] + request).names[0]
        if (!slide) throw new IllegalStateException("$request.results has no results for this image. Segment it first.")
        Map response = runRequest('Reading the results', [do: 'faults', slide: slide] + request)
        def plane = ImagePlane.getPlane(Math.min(response.z as int, image.server.nZSlices() - 1), 0)
        def faultClass = PathClass.fromString(FAULT_CLASS, ColorTools.packRGB(255, 0, 255))
        def annotations = response.faults.collect { Map fault ->
            def geometry = new WKTReader(GeometryTools.defaultFactory).read(fault.wkt as String)
            def annotation = PathObjects.createAnnotationObject(GeometryTools.geometryToROI(geometry, plane), faultClass)
            annotation.name = fault.name
            return annotation
        }
        image.hierarchy.removeObjects(image.hierarchy.annotationObjects.findAll { it.pathClass == faultClass }, true)
        image.hierarchy.addObjects(annotations)
        lines << (annotations ?
            "Folds and blurred areas drawn: ${annotations.size()}. To leave one out of every count and density, " +
                'select it and choose "Ignore selected annotations".' :
            'No fold or blurred area was detected. To leave out an area, draw and select an annotation, and choose ' +
                '"Ignore selected annotations".')
    }

    void ignoreSelected() {
        def annotations = listSelected().findAll { it.isAnnotation() && it.getROI().isArea() }
        if (!annotations) throw new IllegalStateException('Draw or select an annotation around the area to ignore first.')
        annotations.each { FiberTools.classify(image.hierarchy, it, 'Ignore*') }
        if (image.hierarchy.rootObject.metadata.get(ImageObjects.DIRECTORY_KEY)) {
            syncImages([currentTarget], findResultDirectory(), false)
        } else {
            lines << 'The area will be left out when this image is segmented.'
        }
    }

    /** `features` are the annotations to measure inside, or null. */
    void segment(List<Target> targets, List<Map> features) {
        Map settings = [results: findResultDirectory().path, insideClass: features ? '' : options.inside] +
            SESSION_SETTINGS + options.subMap(['myelin', 'model'])
        if (window) settings = promptForSettings(targets, settings, !features)
        def images = targets.collect { Target target ->
            if (!settings.insideClass) return target.toJson()
            def annotations = target.readHierarchy().annotationObjects.findAll { it.getID().version() != 5 }
            return target.toJson() + [annotations: ImageObjects.toFeatures(annotations)]
        }
        Map request = [do: 'segment', images: images] + settings + (features ? [inside: features] : [:])
        request.myelin = settings.myelin == DEFAULT_MYELIN ? '' : settings.myelin
        request.model = settings.model ? new File(settings.model).absolutePath : ''
        if (runRequest('Finding and measuring fibers', request).any) syncImages(targets, new File(settings.results), false)
    }

    Map promptForSettings(List<Target> targets, Map defaults, boolean offersInsideClass) {
        Map settings = Form.prompt(window, 'Segment') { Form form ->
            form.addDirectory('results', 'Output directory', defaults.results, null)
            form.addPixelSize(targets)
            form.addChoice('myelin', 'Myelin', defaults.myelin, [DEFAULT_MYELIN, 'dark', 'bright'])
            form.addDirectory('model', 'Model', defaults.model, "The slide's last model, or the shipped one")
            if (offersInsideClass) {
                def classNames = window.availablePathClasses.findAll { it?.name }*.toString()
                form.addSuggestions('insideClass', 'Inside class', '', classNames, "The slide's last regions, or all of it")
            }
            form.addCheckBox('reset', 'Reset stored settings', false)
            form.addNote("This replaces an image's earlier fibers, and keeps your corrections.")
        }
        SESSION_SETTINGS.putAll(settings.subMap(['myelin', 'model']))
        return settings
    }

    /** Returns the selected objects, or those that `--args` names instead. */
    Collection<PathObject> listSelected() {
        def hierarchy = requireImage().hierarchy
        if (!options.inside && !options.id) return hierarchy.selectionModel.selectedObjects.toList()
        return hierarchy.annotationObjects.findAll { "$it.pathClass" == options.inside } +
            hierarchy.cellObjects.findAll { "${it.getID()}" == options.id }
    }
}
