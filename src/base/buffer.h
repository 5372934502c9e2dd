/*
 * buffer.h
 *		Writing to a StringInfo through a pointer.
 */
#ifndef RIVET_BUFFER_H
#define RIVET_BUFFER_H

#include "lib/stringinfo.h"

/*
 * This is much faster than appendStringInfo().  buffer_room() returns the end of
 * the data, with room for `size` more bytes; buffer_advance() takes the new end.  Nothing here
 * keeps the StringInfo terminated.
 */
static inline char *
buffer_room(StringInfo out, int size)
{
	if (unlikely(size >= out->maxlen - out->len))
		enlargeStringInfo(out, size);
	return out->data + out->len;
}

static inline void
buffer_advance(StringInfo out, const char *end)
{
	out->len = (int) (end - out->data);
}

#endif
