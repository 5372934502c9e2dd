/*
 * write_append.h
 *		Appending rows to a pending stream, each exactly once.
 */
#ifndef RIVET_BIGQUERY_WRITE_APPEND_H
#define RIVET_BIGQUERY_WRITE_APPEND_H

#include "bigquery/write_stream.h"

typedef struct Appender Appender;

/*
 * Uses no network until a request is full.  It then calls `create_stream`, once and in the memory
 * context that is current now.
 */
extern Appender *appender_create(const WriteStream *stream, void (*create_stream)(void *),
								 void *argument);

/* Waits if too many rows are unacknowledged.  Returns false if the row is rejected. */
extern bool appender_write(Appender *self, const Row *row, Letters *letters);

/* Waits until all rows are acknowledged, and returns their number. */
extern int64 appender_finish(Appender *self);

#endif
