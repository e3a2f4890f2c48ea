// Prints the events a second of a MOA learner that tests and then trains on rows already in memory.
// Usage: java -cp moa.jar learners_moa.java FILE.arff "trees.HoeffdingTree" PASSES

import com.yahoo.labs.samoa.instances.Instance;
import java.util.ArrayList;
import moa.classifiers.Classifier;
import moa.options.ClassOption;
import moa.streams.ArffFileStream;

class Timing {
    public static void main(String[] args) throws Exception {
        var stream = new ArffFileStream(args[0], -1);
        var rows = new ArrayList<Instance>();
        while (stream.hasMoreInstances()) rows.add(stream.nextInstance().getData());
        double best = 0;
        for (int pass = 0; pass < Integer.parseInt(args[2]); pass++) {
            var model = (Classifier) ClassOption.cliStringToObject(args[1], Classifier.class, null);
            model.setModelContext(stream.getHeader());
            model.prepareForUse();
            long start = System.nanoTime();
            for (var row : rows) {
                model.getVotesForInstance(row);
                model.trainOnInstance(row);
            }
            best = Math.max(best, rows.size() * 1e9 / (System.nanoTime() - start));
        }
        System.out.println(best);
    }
}
