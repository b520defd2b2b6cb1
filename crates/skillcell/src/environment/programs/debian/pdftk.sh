# Debian's own script looks for Java and the libraries at their usual paths.
for java in "$top"/usr/lib/jvm/java-*/bin/java; do :; done
printf '#!/bin/sh\nexec %s -cp "%s" com.gitlab.pdftk_java.pdftk "$@"\n' "$java" "$top/usr/share/pdftk/pdftk.jar:$top/usr/share/java/*" >pdftk
chmod +x pdftk
