/*
 * json_text.c
 *		Values as JSON text.
 */
#include "postgres.h"

#include <float.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"

#include "row/decimal.h"
#include "row/json_text.h"

#define BLOCK 16
#define LONGEST_ESCAPE 6

/* Long strings go in pieces, so that the room for the worst case stays small. */
#define PIECE 8192

/* What follows the backslash in a byte's escape, or 0 if it needs none. */
static const char escapes[256] = {
	'u', 'u', 'u', 'u', 'u', 'u', 'u', 'u', 'b',		 't',			'n', 'u',
	'f', 'r', 'u', 'u', 'u', 'u', 'u', 'u', 'u',		 'u',			'u', 'u',
	'u', 'u', 'u', 'u', 'u', 'u', 'u', 'u', ['"'] = '"', ['\\'] = '\\',
};

static inline char *
write_escape(char *out, char byte)
{
	out[0] = '\\';
	out[1] = escapes[(uint8) byte];
	if (likely(out[1] != 'u'))
		return out + 2;
	out[2] = out[3] = '0';
	return out + 4 + hex_encode(&byte, 1, out + 4);
}

#ifdef __SSE2__
/* A bit for each of BLOCK bytes that needs an escape. */
static inline uint32
find_escapes(const char *text)
{
	__m128i block = _mm_loadu_si128((const __m128i *) text);
	__m128i control = _mm_cmpeq_epi8(_mm_min_epu8(block, _mm_set1_epi8(0x1F)), block);
	__m128i quote = _mm_cmpeq_epi8(block, _mm_set1_epi8('"'));
	__m128i backslash = _mm_cmpeq_epi8(block, _mm_set1_epi8('\\'));

	return _mm_movemask_epi8(_mm_or_si128(control, _mm_or_si128(quote, backslash)));
}
#else
static inline uint32
find_escapes(const char *text)
{
	uint32 found = 0;

	for (int i = 0; i < BLOCK; i++)
		found |= (uint32) (escapes[(uint8) text[i]] != 0) << i;
	return found;
}
#endif

/* Copies text of `width` to twice `width` bytes as two words.  Returns whether it needs no escape.
 */
static inline bool
copy_short(char *out, const char *text, size_t length, size_t width)
{
	const uint64 ones = UINT64CONST(0x0101010101010101);
	uint64 found = 0;

	for (int i = 0; i < 2; i++)
	{
		uint64 word = ones * 'a';

		memcpy(&word, text + i * (length - width), width);
		memcpy(out + i * (length - width), &word, width);
		found |=
			((word - ones * ' ') | ((word ^ ones * '"') - ones) | ((word ^ ones * '\\') - ones)) &
			~word;
	}
	return (found & ones << 7) == 0;
}

/* Reads nothing past the text, but may write BLOCK bytes past its result. */
static pg_attribute_always_inline char *
write_escaped(char *out, const char *text, int length)
{
	const char *end = text + length;

	/* Each escape is followed by a copy of BLOCK bytes, which may reach into the next block. */
	for (; end - text >= 2 * BLOCK; text += BLOCK)
	{
		int done = 0;

		memcpy(out, text, BLOCK);
		for (uint32 found = find_escapes(text); found != 0; found &= found - 1)
		{
			int at = pg_rightmost_one_pos32(found);

			out = write_escape(out + at - done, text[at]);
			done = at + 1;
			memcpy(out, text + done, BLOCK);
		}
		out += BLOCK - done;
	}

	/* The usual ending is clean, and two overlapping blocks or words cover it. */
	length = (int) (end - text);
	if (length >= BLOCK)
	{
		memcpy(out, text, BLOCK);
		memcpy(out + length - BLOCK, end - BLOCK, BLOCK);
		if ((find_escapes(text) | find_escapes(end - BLOCK)) == 0)
			return out + length;
	}
	else if (length >= 8 ? copy_short(out, text, length, 8)
						 : length >= 4 && copy_short(out, text, length, 4))
		return out + length;

	for (; text < end; text++)
	{
		if (unlikely(escapes[(uint8) *text] != 0))
			out = write_escape(out, *text);
		else
			*out++ = *text;
	}
	return out;
}

void
json_append_string(StringInfo out, Span text)
{
	char *end = buffer_room(out, LONGEST_ESCAPE * Min(text.length, PIECE) + 2 * BLOCK);

	*end++ = '"';
	for (;;)
	{
		end = write_escaped(end, text.data, Min(text.length, PIECE));
		if (likely(text.length <= PIECE))
			break;
		text = (Span){text.data + PIECE, text.length - PIECE};
		buffer_advance(out, end);
		end = buffer_room(out, LONGEST_ESCAPE * PIECE + 2 * BLOCK);
	}
	*end++ = '"';
	buffer_advance(out, end);
}

static pg_attribute_always_inline char *
write_quoted(char *out, Span text)
{
	*out++ = '"';
	out = write_escaped(out, text.data, text.length);
	*out++ = '"';
	return out;
}

char *
json_print_short_string(char *out, Span text)
{
	return write_quoted(out, text);
}

/* A document's strings are mostly short, and need no loop over pieces. */
static pg_attribute_always_inline void
append_jsonb_string(StringInfo out, Span text)
{
	if (unlikely(text.length >= 2 * BLOCK))
		json_append_string(out, text);
	else
		buffer_advance(out, write_quoted(buffer_room(out, (LONGEST_ESCAPE + 1) * 2 * BLOCK), text));
}

static const ValueFault *
append_jsonb_number(StringInfo out, const char *numeric, const TypeSystem *system)
{
	Decimal decimal;
	char *start;
	int length;

	decimal_from_numeric(PointerGetDatum(numeric), &decimal);
	start = buffer_room(out, decimal_room(&decimal));
	length = (int) (decimal_print(start, &decimal) - start);
	out->len += length;
	return length <= DBL_DIG || system == NULL ? NULL
											   : json_check_number((Span){start, length}, system);
}

static const ValueFault *append_container(StringInfo out, const JsonbContainer *container,
										  int depth, const TypeSystem *system);

/* Appends the entry whose data is `*offset` bytes into `data`, and moves the offset past it. */
static pg_attribute_always_inline const ValueFault *
append_entry(StringInfo out, JEntry entry, const char *data, uint32 *offset, int depth,
			 const TypeSystem *system)
{
	uint32 start = *offset;

	JBE_ADVANCE_OFFSET(*offset, entry);
	if (JBE_ISSTRING(entry))
		append_jsonb_string(out, (Span){data + start, (int) (*offset - start)});
	else if (JBE_ISNUMERIC(entry))
		return append_jsonb_number(out, data + INTALIGN(start), system);
	else if (JBE_ISCONTAINER(entry))
		return append_container(out, (const JsonbContainer *) (data + INTALIGN(start)), depth + 1,
								system);
	else
		json_append_literal(out, JBE_ISNULL(entry)		  ? "null"
								 : JBE_ISBOOL_TRUE(entry) ? "true"
														  : "false");
	return NULL;
}

static inline void
append_separator(StringInfo out, char separator, bool spaced)
{
	char *at = buffer_room(out, 2);

	at[0] = separator;
	at[1] = ' ';
	out->len += 1 + spaced;
}

/*
 * An object stores all its keys, and then all its values.  Without a `system` nothing is refused,
 * and the text is PostgreSQL's own.
 */
static const ValueFault *
append_container(StringInfo out, const JsonbContainer *container, int depth,
				 const TypeSystem *system)
{
	bool is_object = JsonContainerIsObject(container);
	int count = (int) JsonContainerSize(container);
	const JEntry *values = container->children + (is_object ? count : 0);
	const char *data = (const char *) (values + count);
	uint32 key_offset = 0;
	uint32 offset = is_object ? getJsonbOffset(container, count) : 0;
	const ValueFault *fault = system != NULL ? json_check_depth(depth, system) : NULL;

	if (system == NULL)
		check_stack_depth();
	if (JsonContainerIsScalar(container))
		return append_entry(out, values[0], data, &offset, depth, system);

	json_append_char(out, is_object ? '{' : '[');
	for (int i = 0; i < count && fault == NULL; i++)
	{
		if (i > 0)
			append_separator(out, ',', system == NULL);
		if (is_object)
		{
			append_entry(out, container->children[i], data, &key_offset, depth, system);
			append_separator(out, ':', system == NULL);
		}
		fault = append_entry(out, values[i], data, &offset, depth, system);
	}
	json_append_char(out, is_object ? '}' : ']');
	return fault;
}

Span
json_text_of_jsonb(Datum jsonb)
{
	StringInfoData text;

	initStringInfo(&text);
	append_container(&text, &DatumGetJsonbP(jsonb)->root, 1, NULL);
	return (Span){text.data, text.len};
}

static const ValueFault *
append_item(StringInfo out, const DatumType *type, const DatumItems *items, int index,
			const TypeSystem *system)
{
	if (!items->isnull[index])
		return json_append_datum(out, type, items->values[index], system);
	json_append_literal(out, "null");
	return NULL;
}

/* Appends the elements from *next on, as nested arrays of the given sizes. */
static const ValueFault *
append_dimensions(StringInfo out, const DatumType *element, const DatumItems *items, int *next,
				  const int *sizes, int dimensions, const TypeSystem *system)
{
	const ValueFault *fault = NULL;

	json_append_char(out, '[');
	for (int i = 0; dimensions > 0 && i < sizes[0] && fault == NULL; i++)
	{
		CHECK_FOR_INTERRUPTS();
		if (i > 0)
			json_append_char(out, ',');
		fault = dimensions > 1 ? append_dimensions(out, element, items, next, sizes + 1,
												   dimensions - 1, system)
							   : append_item(out, element, items, (*next)++, system);
	}
	json_append_char(out, ']');
	return fault;
}

static const ValueFault *
append_array(StringInfo out, const DatumType *type, ArrayType *array, const TypeSystem *system)
{
	DatumItems items = datum_elements(type, array);
	int next = 0;

	if (!datum_array_starts_at_one(array))
		return logical_fault(system, ERRCODE_ARRAY_SUBSCRIPT_ERROR, LOGICAL_STRING,
							 "The array's subscripts do not start at 1, which JSON cannot show.");
	return append_dimensions(out, linitial(type->members), &items, &next, ARR_DIMS(array),
							 ARR_NDIM(array), system);
}

static const ValueFault *
append_composite(StringInfo out, const DatumType *type, Datum datum, const TypeSystem *system)
{
	DatumItems items = datum_attributes(type, datum);
	const ValueFault *fault = NULL;

	json_append_char(out, '{');
	for (int i = 0; i < list_length(type->members) && fault == NULL; i++)
	{
		const DatumType *attribute = list_nth(type->members, i);

		if (i > 0)
			json_append_char(out, ',');
		json_append_string(out, (Span){attribute->name, (int) strlen(attribute->name)});
		json_append_char(out, ':');
		fault = append_item(out, attribute, &items, attribute->attribute_index, system);
	}
	json_append_char(out, '}');
	return fault;
}

/* NaN and the infinities become strings, as in to_json(). */
static void
append_number(StringInfo out, Span text)
{
	if (isdigit((unsigned char) text.data[text.length - 1]))
		appendBinaryStringInfoNT(out, text.data, text.length);
	else
		json_append_string(out, text);
}

const ValueFault *
json_append_datum(StringInfo out, const DatumType *type, Datum datum, const TypeSystem *system)
{
	Span text;

	switch (type->form)
	{
		case DATUM_JSONB:
			return append_container(out, &DatumGetJsonbP(datum)->root, 1, system);
		case DATUM_ARRAY:
			return append_array(out, type, DatumGetArrayTypeP(datum), system);
		case DATUM_COMPOSITE:
			return append_composite(out, type, datum, system);
		case DATUM_BOOL:
		case DATUM_JSON:
			text = datum_text(type, datum);
			appendBinaryStringInfoNT(out, text.data, text.length);
			return NULL;
		case DATUM_INT2:
		case DATUM_INT4:
		case DATUM_INT8:
		case DATUM_OID:
		case DATUM_FLOAT4:
		case DATUM_FLOAT8:
		case DATUM_NUMERIC:
		case DATUM_MONEY:
			append_number(out, datum_text(type, datum));
			return NULL;
		default:
			json_append_string(out, datum_text(type, datum));
			return NULL;
	}
}
