/*
 * wire.c
 *		The rarer steps of reading Spanner's results.
 */
#include "postgres.h"

#include "spanner/wire.h"

void
wire_malformed(const char *problem)
{
	ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION), errmsg("malformed reply from Spanner"),
			errdetail("%s", problem),
			errhint("Check that the server's \"endpoint\" leads to Spanner's gRPC interface."));
}

uint64
wire_long_varint(Wire *wire)
{
	uint64 value = 0;

	for (int shift = 0; shift < 64 && wire->at < wire->end; shift += 7)
	{
		uint8 byte = *wire->at++;

		value |= (uint64) (byte & 0x7F) << shift;
		if (!IS_HIGHBIT_SET(byte))
			return value;
	}
	wire_malformed("A number is cut short or too long.");
}
