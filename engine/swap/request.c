#include "engine/swap/request.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"

/* Calls in a row that may move nothing. The pauses between them double, and add up to a quarter of
 * a second. */
enum { PATIENCE = 12, FIRST_PAUSE_MICROSECONDS = 64 };

void request_cut(Request *request, Move *rest, const Backing *backing, size_t block_size) {
    size_t block = backing->alignment, lead = rest->offset % block;
    Move piece = *rest, call = *rest;
    if (lead > 0 || rest->bytes < block) {
        /* Part of a block. A write, too, starts by reading it, for the bytes that it must keep. */
        piece.bytes = MIN(rest->bytes, block - lead);
        call = (Move){.offset = rest->offset - lead, .memory = request->bounce, .bytes = block};
    } else {
        size_t limit = CEIL_DIV(block_size, block) * block;
        if (backing->direct && (uintptr_t)rest->memory % SWAP_ALIGNMENT != 0) {
            call.memory = request->bounce;
            limit = MIN(limit, BOUNCE_BYTES);
        }
        piece.bytes = call.bytes = MIN(rest->bytes - rest->bytes % block, limit);
    }
    request->piece = piece;
    request->call = call;
    request->error = 0;
    rest->offset += piece.bytes;
    rest->memory += piece.bytes;
    rest->bytes -= piece.bytes;
}

/* Where the piece lies in the bounce buffer, or NULL if it moves without a copy. */
static char *bounced(const Request *request) {
    if (request->call.memory != request->bounce)
        return NULL;
    return request->bounce + (request->piece.offset - request->call.offset);
}

void request_begin(Request *request) {
    char *copy = bounced(request);
    if (copy && request->call.write)
        memcpy(copy, request->piece.memory, request->piece.bytes);
}

/* Moves what is left of `call` after `result`. Gives an errno, or 0. */
static int complete(Move call, const Backing *backing, ssize_t result) {
    for (int fruitless = 0;;) {
        if (result < 0 && result != -EINTR && result != -EAGAIN)
            return (int)-result;
        /* Direct I/O cannot resume inside a block, so a broken one is moved again. */
        size_t moved = (size_t)MAX(result, 0) / backing->alignment * backing->alignment;
        if (moved == call.bytes)
            return 0;
        fruitless = moved > 0 ? 0 : fruitless + 1;
        if (fruitless > PATIENCE)
            return result < 0 ? (int)-result : EIO;
        if (fruitless > 1)
            usleep(FIRST_PAUSE_MICROSECONDS << (fruitless - 1));
        call.offset += moved;
        call.memory += moved;
        call.bytes -= moved;
        result = backing_move(backing, call.write, call.offset, call.memory, call.bytes);
    }
}

bool request_advance(Request *request, const Backing *backing, ssize_t result) {
    request->error = complete(request->call, backing, result);
    char *copy = bounced(request);
    if (request->error || !copy || request->call.write)
        return true;
    if (!request->piece.write) {
        memcpy(request->piece.memory, copy, request->piece.bytes);
        return true;
    }
    request->call.write = true;
    request_begin(request);
    return false;
}
