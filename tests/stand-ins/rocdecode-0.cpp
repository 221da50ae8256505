// Two functions that differ only in how they begin, under names that get them traced.
asm(".text\n"
    ".globl rocDecPushFirst, rocDecEndbrFirst\n"
    ".type rocDecPushFirst, @function\n"
    ".type rocDecEndbrFirst, @function\n"
    ".p2align 6\n"
    "rocDecPushFirst: push %rbp; xor %eax, %eax; pop %rbp; ret\n"
    ".size rocDecPushFirst, . - rocDecPushFirst\n"
    ".p2align 6\n"
    "rocDecEndbrFirst: endbr64; push %rbp; xor %eax, %eax; pop %rbp; ret\n"
    ".size rocDecEndbrFirst, . - rocDecEndbrFirst\n");
