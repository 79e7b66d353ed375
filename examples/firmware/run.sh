#!/bin/sh
# Builds the README's model into firmware for a Cortex-M4, in the current folder, and runs it on an emulated board.
# It needs Debian's gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm, and the command on the PATH.
set -eu
here=$(dirname "$0")

precast export-c "$here/../digits/model.onnx" -o digits --name digits --dim batch=1 --target cortex-m4

arm-none-eabi-gcc -std=c99 -O2 -Wall -Wextra -mcpu=cortex-m4 -mfloat-abi=hard -nostartfiles -T "$here/board.ld" \
    -I digits "$here"/*.c digits/*.c -o firmware.elf

qemu-system-arm -M mps2-an386 -display none -monitor none -serial none \
    -semihosting-config enable=on,target=native -kernel firmware.elf
