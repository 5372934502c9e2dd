/*
 * assembler.c
 *		Makes rows of the values in a stream's messages.
 *
 * A row that lies within one message is read in place.  Any other is put together in a buffer, in
 * the form that it would have had in one message, and read from there.
 *
 * Of a value that comes in chunks, only the last element of the last element (and so on) can still
 * grow.  Each of these has a buffer, which moves into its parent's when the next element begins.
 * So a byte is copied once for each level of nesting, however many chunks there are.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "miscadmin.h"

#include "spanner/assembler.h"

/* Spanner's limit is 100 MiB, before base64. */
#define MAX_ROW_BYTES (256 * 1024 * 1024)

#define PART_METADATA WIRE_BYTES(1)
#define PART_VALUE WIRE_BYTES(2)
#define PART_CHUNKED WIRE_VARINT(3)
#define PART_RESUME_TOKEN WIRE_BYTES(4)

typedef struct OpenValue
{
	ValueKind kind;
	StringInfoData body; /* of a list, all elements but the open one */
} OpenValue;

struct Assembler
{
	int ncolumns;
	SpannerValue *values;
	ResultPart part; /* what is left of it */

	StringInfoData row; /* the finished values of an unfinished row */
	int nfinished;
	OpenValue open[WIRE_MAX_DEPTH]; /* its unfinished value, outermost first */
	int nopen;
};

ResultPart
result_part_read(Wire message)
{
	ResultPart part = {0};

	while (message.at < message.end)
	{
		Wire from_here = message;
		Wire body;
		uint64 tag = wire_field(&message, &body);

		if (likely(tag == PART_VALUE))
		{
			if (part.nvalues++ == 0)
				part.values = from_here;
		}
		else if (tag == PART_METADATA)
			part.metadata = body;
		else if (tag == PART_CHUNKED)
			part.chunked = wire_integer(body) != 0;
		else if (tag == PART_RESUME_TOKEN && wire_size(body) > 0)
			part.resume_token = body;
	}
	return part;
}

Assembler *
assembler_create(int ncolumns)
{
	Assembler *assembler = palloc0(sizeof(Assembler));

	assembler->ncolumns = ncolumns;
	assembler->values = palloc(sizeof(SpannerValue) * ncolumns);
	initStringInfo(&assembler->row);
	for (int i = 0; i < WIRE_MAX_DEPTH; i++)
		initStringInfo(&assembler->open[i].body);
	return assembler;
}

void
assembler_reset(Assembler *assembler)
{
	assembler->part = (ResultPart){0};
	assembler->nfinished = 0;
	assembler->nopen = 0;
}

static void
copy_buffer(StringInfo to, const StringInfoData *from)
{
	resetStringInfo(to);
	appendBinaryStringInfo(to, from->data, from->len);
}

void
assembler_copy(Assembler *to, const Assembler *from)
{
	assembler_reset(to);
	to->nfinished = from->nfinished;
	to->nopen = from->nopen;
	if (assembler_is_mid_row(from))
		copy_buffer(&to->row, &from->row);
	for (int i = 0; i < from->nopen; i++)
	{
		to->open[i].kind = from->open[i].kind;
		copy_buffer(&to->open[i].body, &from->open[i].body);
	}
}

void
assembler_feed(Assembler *assembler, const ResultPart *part)
{
	if (assembler->ncolumns == 0 && part->nvalues > 0)
		wire_malformed("A result without columns has values.");
	assembler->part = *part;
}

bool
assembler_is_mid_row(const Assembler *assembler)
{
	return assembler->nfinished > 0 || assembler->nopen > 0;
}

static bool
can_be_chunked(ValueKind kind)
{
	return kind == VALUE_STRING || kind == VALUE_LIST;
}

static int
put_varint(char *out, uint32 value)
{
	int length = 0;

	for (; value >= 0x80; value >>= 7)
		out[length++] = (char) (value | 0x80);
	out[length++] = (char) value;
	return length;
}

/* Appends the value as a field with this tag. */
static void
append_value(StringInfo out, char tag, const OpenValue *value)
{
	char outer[6] = {tag};
	char inner[6] = {(char) value->kind};
	int inner_length = 1;

	if (can_be_chunked(value->kind))
		inner_length += put_varint(inner + 1, value->body.len);
	appendBinaryStringInfo(out, outer, 1 + put_varint(outer + 1, inner_length + value->body.len));
	appendBinaryStringInfo(out, inner, inner_length);
	appendBinaryStringInfo(out, value->body.data, value->body.len);
}

/* Finishes the open values at this depth and below. */
static void
close_from(Assembler *assembler, int depth)
{
	while (assembler->nopen > depth)
	{
		int last = --assembler->nopen;

		if (last > 0)
			append_value(&assembler->open[last - 1].body, WIRE_LIST_ELEMENT,
						 &assembler->open[last]);
		else
			append_value(&assembler->row, PART_VALUE, &assembler->open[0]);
	}
}

/* Adds a piece to the open value at this depth, or opens one. */
static void
merge(Assembler *assembler, int depth, const SpannerValue *piece)
{
	Wire elements = piece->body;
	SpannerValue element;
	OpenValue *open;

	if (depth >= WIRE_MAX_DEPTH)
		wire_malformed("A value is nested too deeply.");
	open = &assembler->open[depth];
	if (assembler->nopen > depth && (open->kind != piece->kind || !can_be_chunked(open->kind)))
	{
		if (depth == 0)
			wire_malformed("The chunks of a value are of different kinds.");
		close_from(assembler, depth);
	}
	if (assembler->nopen == depth)
	{
		assembler->nopen++;
		open->kind = piece->kind;
		resetStringInfo(&open->body);
	}

	if (piece->kind != VALUE_LIST)
	{
		appendBinaryStringInfo(&open->body, piece->body.at, (int) wire_size(piece->body));
		return;
	}
	for (bool first = true; wire_next_value(&elements, WIRE_LIST_ELEMENT, &element); first = false)
	{
		CHECK_FOR_INTERRUPTS();
		if (!first)
			close_from(assembler, depth + 1);
		merge(assembler, depth + 1, &element);
	}
}

/* Moves the part's next value to the unfinished row. */
static void
buffer_value(Assembler *assembler)
{
	ResultPart *part = &assembler->part;
	SpannerValue piece = {0};
	size_t size;

	if (!assembler_is_mid_row(assembler))
		resetStringInfo(&assembler->row);
	wire_next_value(&part->values, PART_VALUE, &piece);
	part->nvalues--;

	size = assembler->row.len + wire_size(piece.body);
	for (int i = 0; i < assembler->nopen; i++)
		size += assembler->open[i].body.len;
	if (size > MAX_ROW_BYTES)
		wire_malformed("A row is longer than 256 MB.");

	merge(assembler, 0, &piece);
	if (part->nvalues > 0 || !part->chunked)
	{
		close_from(assembler, 0);
		assembler->nfinished++;
	}
	else if (!can_be_chunked(piece.kind))
		wire_malformed("A value that is neither a string nor a list is in chunks.");
}

/* The caller has counted the values.  Returns the bytes that they took. */
static Wire
read_row(Assembler *assembler, Wire wire)
{
	const char *start = wire.at;
	SpannerValue *end = assembler->values + assembler->ncolumns;

	for (SpannerValue *value = assembler->values; value < end; value++)
		wire_next_value(&wire, PART_VALUE, value);
	return (Wire){start, wire.at};
}

const SpannerValue *
assembler_next(Assembler *assembler, Wire *encoded)
{
	ResultPart *part = &assembler->part;

	if (part->nvalues == 0)
		return NULL;
	if (!assembler_is_mid_row(assembler) && part->nvalues - part->chunked >= assembler->ncolumns)
	{
		*encoded = read_row(assembler, part->values);
		part->values.at = encoded->end;
		part->nvalues -= assembler->ncolumns;
		return assembler->values;
	}

	while (part->nvalues > 0)
	{
		buffer_value(assembler);
		if (assembler->nfinished == assembler->ncolumns)
		{
			assembler->nfinished = 0;
			*encoded = read_row(assembler, wire_of(assembler->row.data, assembler->row.len));
			return assembler->values;
		}
	}
	return NULL;
}
