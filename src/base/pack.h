/*
 * pack.h
 *		Values in a message to another process of this server, which reads them in the same order.
 */
#ifndef RIVET_PACK_H
#define RIVET_PACK_H

#include "libpq/pqformat.h"

#define pack_int(message, value) pq_sendint64(message, value)
#define unpack_int(message) pq_getmsgint64(message)

/* `data` may be NULL. */
static inline void
pack_bytes(StringInfo message, const void *data, size_t size)
{
	pack_int(message, data != NULL ? (int64) size : -1);
	if (data != NULL)
		appendBinaryStringInfo(message, data, (int) size);
}

/* A copy, which is aligned and ends in a NUL; or NULL.  `size` may be NULL. */
static inline void *
unpack_bytes(StringInfo message, int *size)
{
	int length = (int) unpack_int(message);
	char *copy = length >= 0 ? palloc0(length + 1) : NULL;

	if (copy != NULL)
		pq_copymsgbytes(message, copy, length);
	if (size != NULL)
		*size = length;
	return copy;
}

static inline void
pack_text(StringInfo message, const char *text)
{
	pack_bytes(message, text, text != NULL ? strlen(text) : 0);
}

static inline char *
unpack_text(StringInfo message)
{
	return unpack_bytes(message, NULL);
}

/* A message within a message. */
static inline void
pack_message(StringInfo message, const StringInfoData *inner)
{
	pack_bytes(message, inner->data, inner->len);
}

static inline StringInfo
unpack_message(StringInfo message)
{
	StringInfo inner = palloc0(sizeof(StringInfoData));

	inner->data = unpack_bytes(message, &inner->len);
	inner->maxlen = inner->len + 1;
	return inner;
}

#endif
