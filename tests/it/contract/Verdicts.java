import java.io.IOException;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.apache.avro.AvroRuntimeException;
import org.apache.avro.NameValidator;
import org.apache.avro.Schema;
import org.apache.avro.SchemaCompatibility;

/**
 * Java Avro's verdicts on each folder of v1.avsc, v2.avsc and so on under the first argument: whether every version
 * reads the earlier ones and, if the second argument is "full", the other way round too.
 */
public final class Verdicts {
  private Verdicts() {}

  public static void main(String[] arguments) throws IOException {
    StringBuilder out = new StringBuilder();
    try (DirectoryStream<Path> folders = Files.newDirectoryStream(Path.of(arguments[0]))) {
      for (Path folder : folders) {
        out.append(folder.getFileName()).append(' ').append(verdict(folder, arguments[1].equals("full"))).append('\n');
      }
    }
    System.out.print(out);
  }

  private static String verdict(Path folder, boolean bothWays) throws IOException {
    List<Schema> versions = new ArrayList<>();
    boolean readable = true;
    try {
      for (Path file; Files.exists(file = folder.resolve("v" + (versions.size() + 1) + ".avsc")); ) {
        Schema newer = new Schema.Parser(NameValidator.STRICT_VALIDATOR).parse(file.toFile());
        for (Schema older : versions) {
          readable &= reads(newer, older) & (!bothWays || reads(older, newer));
        }
        versions.add(newer);
      }
    } catch (AvroRuntimeException refusal) {
      return "invalid";
    }
    return readable ? "readable" : "unreadable";
  }

  private static boolean reads(Schema reader, Schema writer) {
    return SchemaCompatibility.checkReaderWriterCompatibility(reader, writer).getType()
        == SchemaCompatibility.SchemaCompatibilityType.COMPATIBLE;
  }
}
