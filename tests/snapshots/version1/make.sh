#!/bin/sh
# How sample.binheft was made, in an empty folder with a copy of sample.cpp.
set -e
mkdir package
g++ -g -O1 -fdebug-prefix-map="$PWD"=src -shared -fPIC sample.cpp -o libsample.so
for arch in arm64 x86_64; do
  clang++ -O1 --target=$arch-apple-macos11 -fuse-ld=lld -shared -nostdlib \
    -undefined dynamic_lookup sample.cpp -o $arch.dylib
done
llvm-lipo-19 -create arm64.dylib x86_64.dylib -output package/fat.dylib
x86_64-w64-mingw32-g++ -O1 -c sample.cpp -o sample.obj
x86_64-w64-mingw32-ar rcD package/sample.lib sample.obj
echo 'not a binary' > package/notes.txt
echo '#include <stdlib.h>
int main(void) { return !malloc(123456); }' | gcc -O0 -fno-builtin -x c - -o app
cat > binheft.toml <<'END'
budget = [
  { path = "libsample.so", metric = "private", max = "1 GiB" },
  { path = "package", metric = "file", max = "1 GiB" },
  { command = "./app", metric = "heap_peak", max = "1 GiB" },
]
END
binheft snapshot --output sample.binheft

# And renamed.binheft, with a copy of renamed.s.
as --defsym GROWTH=0 renamed.s -o renamed.o
ld.lld-19 -shared renamed.o -o linked.so
llvm-objcopy-19 --remove-section .comment linked.so librenamed.so
binheft snapshot librenamed.so --output renamed.binheft
