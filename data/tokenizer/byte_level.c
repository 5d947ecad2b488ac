#include "data/tokenizer/byte_level.h"

#include "data/tokenizer/piece.h"

/* Visible Latin-1 characters stand for themselves. The other bytes, which are 00 to 20, 7F to A0
 * and AD, take the code points from U+0100 on, in that order. */
enum { FOR_00 = 0x100, FOR_7F = FOR_00 + 0x21, FOR_AD = FOR_7F + 0x22 };

static int code_point_of(int byte) {
    if (byte <= 0x20)
        return FOR_00 + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return FOR_7F + byte - 0x7F;
    return byte == 0xAD ? FOR_AD : byte;
}

/* -1 for a character outside the alphabet. */
static int byte_of(Str character) {
    if (character.length > 2)
        return -1;
    int code = character.length == 1
                   ? character.bytes[0] & 0x7F
                   : (character.bytes[0] & 0x1F) << 6 | (character.bytes[1] & 0x3F);
    if (code < FOR_00)
        return code_point_of(code) == code ? code : -1;
    if (code < FOR_7F)
        return code - FOR_00;
    return code < FOR_AD ? code - FOR_7F + 0x7F : code == FOR_AD ? 0xAD : -1;
}

void byte_level_spell(Text *spelling, Str bytes) {
    for (size_t at = 0; at < bytes.length;) {
        char block[256];
        size_t used = 0;
        while (at < bytes.length && used + 2 <= sizeof block) {
            int code = code_point_of((unsigned char)bytes.bytes[at++]);
            if (code >= 0x80)
                block[used++] = (char)(0xC0 | code >> 6);
            block[used++] = (char)(code >= 0x80 ? 0x80 | (code & 0x3F) : code);
        }
        text_append(spelling, (Str){block, used});
    }
}

void byte_level_read(Text *bytes, Str spelling) {
    size_t start = bytes->length;
    for (size_t at = 0; at < spelling.length;) {
        Str character = str_character(spelling, at);
        int byte = byte_of(character);
        if (byte < 0) {
            bytes->length = start;
            text_append(bytes, spelling);
            return;
        }
        text_append(bytes, (Str){&(char){(char)byte}, 1});
        at += character.length;
    }
}
