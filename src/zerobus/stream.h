/*
 * stream.h
 *		Zerobus's EphemeralStream, as a protocol for the in-flight window.
 */
#ifndef RIVET_ZEROBUS_STREAM_H
#define RIVET_ZEROBUS_STREAM_H

#include "stream/window.h"
#include "zerobus/settings.h"
#include "zerobus/table.h"

/* What the streams of a pool share: the `arg` of each window. */
typedef struct ZerobusStreams
{
	const ZerobusSettings *settings;
	ZerobusTable *table;
	Span descriptor;
	ProtoEncoder *encoder;
	int batches_per_turn; /* so many in a row go to one stream */
	Letters *letters;	  /* or NULL; a row's ticket is one more than its ordinal */

	/* Private. */
	Span handshake;
} ZerobusStreams;

extern const WindowProtocol zerobus_protocol;

#define ZEROBUS_STREAM_METHOD "/databricks.zerobus.Zerobus/EphemeralStream"

#endif
