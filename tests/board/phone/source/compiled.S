// A method as the JIT compiles it, under the name METHOD. It calls the native function in x0.
// Like ART's code, it uses x29 as an ordinary register.
    .cfi_sections .debug_frame
    .text
    .global METHOD
    .type METHOD, %function
METHOD:
    .cfi_startproc
    stp x29, x30, [sp, -48]!
    .cfi_def_cfa_offset 48
    .cfi_offset x29, -48
    .cfi_offset x30, -40
    mov x29, 7
    blr x0
    ldp x29, x30, [sp], 48
    .cfi_restore x29
    .cfi_restore x30
    .cfi_def_cfa_offset 0
    ret
    .cfi_endproc
    .size METHOD, . - METHOD
