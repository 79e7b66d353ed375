    /* The state has had its first value if this mark is in the pool. */
    const uint64_t begun = 0x9b1c5e7ad3f04286;
    uint64_t mark;
    memcpy(&mark, @mark@, 8);
    if (mark != begun) @name@_reset(pools);
    memcpy(@mark@, &begun, 8);
