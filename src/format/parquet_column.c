/*
 * parquet_column.c
 *		One leaf column: its open page, and the finished pages of its chunk in the open row group.
 *
 * Memory is set aside once and reused by every row group and file.  Pages of it that are never
 * touched cost nothing, so a small file stays cheap.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "format/parquet_column.h"
#include "format/parquet_rle.h"
#include "format/parquet_schema.h"

#define KILOBYTE ((Size) 1024)
#define MEGABYTE (1024 * KILOBYTE)

/* These leave a worker room under 64 MB for two copies of a value of 10 MB. */
#define GROUP_MEMORY (20 * MEGABYTE)
#define OPEN_PAGES_MEMORY (8 * MEGABYTE)
#define DICTIONARIES_MEMORY (8 * MEGABYTE)

/* A page of this size, with its levels, is one block of zstd and stays in the CPU's cache. */
#define MAX_PAGE_SIZE (120 * KILOBYTE)
#define MIN_PAGE_SIZE ((Size) 256)
#define MAX_DICTIONARY_MEMORY (2 * MEGABYTE)
#define SCRATCH_SIZE (256 * KILOBYTE)
#define MAX_HEADER_SIZE 48

/* The format's PageType, Encoding and CompressionCodec. */
enum
{
	DATA_PAGE = 0,
	DICTIONARY_PAGE = 2,
};

enum
{
	PLAIN = 0,
	RLE = 3,
	RLE_DICTIONARY = 8,
};

enum
{
	UNCOMPRESSED = 0,
	ZSTD = 6,
};

struct ParquetPage
{
	ParquetPage *next;
	const char *data; /* with its header, somewhere in `room` */
	Size size;
	char room[FLEXIBLE_ARRAY_MEMBER];
};

/* A page before compression. */
typedef struct PageBody
{
	int type;
	int encoding;
	Size count;
	const char *data;
	Size size;
	ParquetHabit *habit;
} PageBody;

/* Buffers */

static void
init_buffer(ParquetBuffer *buffer, Size limit, Size capacity)
{
	char *home = palloc(capacity + PARQUET_PADDING);

	*buffer = (ParquetBuffer){home, 0, limit, capacity, home, capacity};
}

static char *
make_room(ParquetBuffer *buffer, const ParquetPages *pages, Size size)
{
	if (buffer->size + size > buffer->capacity)
	{
		Size capacity = buffer->size + size + Max(buffer->size, size) / 2;

		if (buffer->data == buffer->home)
			buffer->data =
				memcpy(MemoryContextAllocHuge(pages->context, capacity + PARQUET_PADDING),
					   buffer->home, buffer->size);
		else
			buffer->data = repalloc_huge(buffer->data, capacity + PARQUET_PADDING);
		buffer->capacity = capacity;
	}
	return buffer->data + buffer->size;
}

static void
empty_buffer(ParquetBuffer *buffer)
{
	if (buffer->data != buffer->home)
		pfree(buffer->data);
	buffer->data = buffer->home;
	buffer->capacity = buffer->home_capacity;
	buffer->size = 0;
}

void
parquet_buffer_overfill(ParquetBuffer *buffer, ParquetPages *pages, Size size)
{
	pages->excess += size;
	make_room(buffer, pages, size);
}

ParquetPages *
parquet_pages_create(int ncolumns, ParquetCompression compression, ParquetOutput output,
					 void *argument)
{
	ParquetPages *pages = palloc(sizeof(ParquetPages));

	*pages = (ParquetPages){
		.context = CurrentMemoryContext,
		.zstd = compression == PARQUET_ZSTD ? parquet_zstd_create() : NULL,
		.output = output,
		.argument = argument,
		.ncolumns = ncolumns,
	};
	init_buffer(&pages->group, 0, GROUP_MEMORY);
	init_buffer(&pages->encoded, 0, SCRATCH_SIZE);
	init_buffer(&pages->indexes, 0, SCRATCH_SIZE);
	init_buffer(&pages->compressed, 0, SCRATCH_SIZE);
	initStringInfo(&pages->header);
	return pages;
}

void
parquet_pages_output(ParquetPages *pages, const void *data, Size size)
{
	pages->output(pages->argument, data, size);
	pages->offset += (int64) size;
}

void
parquet_pages_end_group(ParquetPages *pages)
{
	pages->group.size = 0;
}

void
parquet_column_init(ParquetColumn *column, ParquetPages *pages, const LogicalType *type, List *path,
					int max_definition, int max_repetition)
{
	/* The values get two thirds of the column's share.  The rest is for levels and the last row. */
	Size share = OPEN_PAGES_MEMORY / pages->ncolumns * 2 / 3;
	Size page_size = Min(Max(share, MIN_PAGE_SIZE), MAX_PAGE_SIZE);
	Size nlevels = page_size / (max_repetition > 0 ? 8 : 4);

	*column = (ParquetColumn){
		.pages = pages,
		.type = parquet_physical_type(type),
		.width = parquet_physical_width(type),
		.max_definition = max_definition,
		.max_repetition = max_repetition,
		.kind = type->kind,
		.path = path,
	};
	init_buffer(&column->values, page_size, page_size + page_size / 8);
	init_buffer(&column->definitions, nlevels, nlevels + nlevels / 8);
	if (max_repetition > 0)
		init_buffer(&column->repetitions, nlevels, nlevels + nlevels / 8);
	if (column->type != PARQUET_BOOLEAN)
		parquet_dictionary_init(&column->dictionary, column->type, column->width,
								Min(DICTIONARIES_MEMORY / pages->ncolumns, MAX_DICTIONARY_MEMORY));
}

/* Pages */

static void
encode_levels(ParquetPages *pages, const ParquetBuffer *levels, int max_level)
{
	int bit_width = parquet_bit_width(max_level);
	char *length;
	char *start;
	char *end;

	if (max_level == 0)
		return;
	length = make_room(&pages->encoded, pages, parquet_rle_room(levels->size, bit_width));
	start = length + sizeof(uint32);
	end = parquet_rle_levels(start, (const uint8 *) levels->data, levels->size, bit_width);
	parquet_store32(length, (uint32) (end - start));
	pages->encoded.size += end - length;
}

/* Returns false if the values are to be plain. */
static bool
encode_indexes(ParquetColumn *column, const ParquetValues *values, bool is_last)
{
	ParquetPages *pages = column->pages;
	Size count = column->definitions.size - column->nulls;
	uint32 *indexes = (uint32 *) make_room(&pages->indexes, pages, sizeof(uint32) * count);
	int bit_width;
	char *at;

	if (!parquet_dictionary_encode(&column->dictionary, values, count, is_last, indexes))
		return false;
	bit_width = parquet_bit_width(column->dictionary.count - 1);
	at = make_room(&pages->encoded, pages, parquet_rle_room(count, bit_width));
	*at = (char) bit_width;
	pages->encoded.size += parquet_rle_indexes(at + 1, indexes, count, bit_width) - at;
	return true;
}

static void
encode_booleans(ParquetPages *pages, const ParquetValues *values)
{
	char *at = make_room(&pages->encoded, pages, parquet_rle_room(values->size, 1));

	pages->encoded.size +=
		parquet_pack_booleans(at, (const uint8 *) values->data, values->size) - at;
}

/* JSON has no useful order, and the start of a document is no document. */
static void
add_bounds(ParquetColumn *column, const ParquetValues *values)
{
	if (column->kind != LOGICAL_JSON)
		parquet_statistics_add(&column->chunk.statistics, values);
}

/* Puts the levels before the values where those are, so that a large value is not held twice. */
static void
prepend_levels(ParquetColumn *column)
{
	ParquetBuffer *values = &column->values;
	const ParquetBuffer *levels = &column->pages->encoded;

	if (levels->size == 0)
		return;
	make_room(values, column->pages, levels->size);
	memmove(values->data + levels->size, values->data, values->size);
	memcpy(values->data, levels->data, levels->size);
	values->size += levels->size;
}

/* The result lasts until clear_page(). */
static PageBody
encode_page(ParquetColumn *column, bool is_last)
{
	ParquetPages *pages = column->pages;
	ParquetValues values = {column->type, column->width, column->values.data, column->values.size};
	PageBody body = {DATA_PAGE, PLAIN, column->definitions.size, .habit = &column->plain_habit};
	const ParquetBuffer *buffer = &pages->encoded;

	CHECK_FOR_INTERRUPTS();
	encode_levels(pages, &column->repetitions, column->max_repetition);
	encode_levels(pages, &column->definitions, column->max_definition);
	if (column->type == PARQUET_BOOLEAN)
	{
		add_bounds(column, &values);
		encode_booleans(pages, &values);
	}
	else if (encode_indexes(column, &values, is_last))
	{
		body.encoding = RLE_DICTIONARY;
		body.habit = &column->index_habit;
	}
	else
	{
		add_bounds(column, &values);
		prepend_levels(column);
		buffer = &column->values;
	}
	column->chunk.nlevels += (int64) body.count;
	column->chunk.statistics.nulls += (int64) column->nulls;
	body.data = buffer->data;
	body.size = buffer->size;
	return body;
}

static void
clear_page(ParquetColumn *column)
{
	empty_buffer(&column->values);
	empty_buffer(&column->definitions);
	empty_buffer(&column->repetitions);
	empty_buffer(&column->pages->encoded);
	empty_buffer(&column->pages->indexes);
	column->nulls = 0;
}

/* The format's PageHeader, until the next call. */
static StringInfo
page_header(ParquetColumn *column, const PageBody *body, Size stored_size)
{
	Thrift thrift = {&column->pages->header};

	resetStringInfo(thrift.out);
	thrift_begin(&thrift, THRIFT_ELEMENT);
	thrift_i32(&thrift, 1, body->type);
	thrift_i32(&thrift, 2, (int32) body->size);
	thrift_i32(&thrift, 3, (int32) stored_size);
	thrift_begin(&thrift, body->type == DATA_PAGE ? 5 : 7);
	thrift_i32(&thrift, 1, (int32) body->count);
	thrift_i32(&thrift, 2, body->encoding);
	if (body->type == DATA_PAGE)
	{
		thrift_i32(&thrift, 3, RLE); /* definition levels */
		thrift_i32(&thrift, 4, RLE); /* repetition levels */
	}
	thrift_end(&thrift);
	thrift_end(&thrift);
	column->chunk.uncompressed_size += thrift.out->len + (int64) body->size;
	return thrift.out;
}

static void
keep_page(ParquetColumn *column, const PageBody *body)
{
	ParquetPages *pages = column->pages;
	ParquetChunk *chunk = &column->chunk;
	ParquetPage *page = (ParquetPage *) (pages->group.data + pages->group.size);
	char *stored = page->room + MAX_HEADER_SIZE;
	Size size = body->size;
	StringInfo header;

	if (pages->zstd != NULL)
		size = parquet_zstd_compress(pages->zstd, body->habit, stored, body->data, size);
	else
		memcpy(stored, body->data, size);
	header = page_header(column, body, size);
	page->next = NULL;
	page->data = memcpy(stored - header->len, header->data, header->len);
	page->size = header->len + size;
	pages->group.size = MAXALIGN(stored + size - pages->group.data);

	*(chunk->last != NULL ? &chunk->last->next : &chunk->first) = page;
	chunk->last = page;
}

static void
output_page(ParquetColumn *column, const PageBody *body)
{
	ParquetPages *pages = column->pages;
	const char *stored = body->data;
	Size size = body->size;
	StringInfo header;

	if (pages->zstd != NULL)
	{
		char *room = make_room(&pages->compressed, pages, parquet_zstd_room(size));

		size = parquet_zstd_compress(pages->zstd, body->habit, room, stored, size);
		stored = room;
	}
	header = page_header(column, body, size);
	parquet_pages_output(pages, header->data, header->len);
	parquet_pages_output(pages, stored, size);
	empty_buffer(&pages->compressed);
}

bool
parquet_column_cut_page(ParquetColumn *column)
{
	const ParquetBuffer *group = &column->pages->group;
	Size most;
	PageBody body;

	if (column->values.size <= column->values.limit &&
		column->definitions.size <= column->definitions.limit)
		return true;

	/* Two levels and an index for each value, on top of the plain values. */
	most = column->values.size + parquet_rle_room(column->definitions.size, 64);
	most = sizeof(ParquetPage) + MAX_HEADER_SIZE + parquet_zstd_room(most);

	/* A large row is not copied page by page into a group that will have no room for all of it. */
	if (group->size + Max(most, column->pages->excess) > group->capacity)
		return false;
	column->pages->excess = 0;
	body = encode_page(column, false);
	keep_page(column, &body);
	clear_page(column);
	return true;
}

/* Chunks */

/* The format's ColumnChunk, for a chunk that began at `start` and has just been output. */
static void
describe_chunk(const ParquetColumn *column, int64 start, int64 data_start, Thrift *thrift)
{
	const ParquetChunk *chunk = &column->chunk;
	bool has_dictionary = data_start > start;
	ListCell *cell;

	thrift_begin(thrift, THRIFT_ELEMENT);
	thrift_i64(thrift, 2, 0); /* file_offset, which is obsolete */
	thrift_begin(thrift, 3);  /* ColumnMetaData */
	thrift_i32(thrift, 1, column->type);
	thrift_list(thrift, 2, THRIFT_I32, 2 + has_dictionary);
	thrift_i32(thrift, THRIFT_ELEMENT, PLAIN);
	thrift_i32(thrift, THRIFT_ELEMENT, RLE);
	if (has_dictionary)
		thrift_i32(thrift, THRIFT_ELEMENT, RLE_DICTIONARY);
	thrift_list(thrift, 3, THRIFT_BINARY, list_length(column->path));
	foreach(cell, column->path)
		thrift_string(thrift, THRIFT_ELEMENT, lfirst(cell));
	thrift_i32(thrift, 4, column->pages->zstd != NULL ? ZSTD : UNCOMPRESSED);
	thrift_i64(thrift, 5, chunk->nlevels);
	thrift_i64(thrift, 6, chunk->uncompressed_size);
	thrift_i64(thrift, 7, column->pages->offset - start);
	thrift_offset(thrift, 9, data_start);
	if (has_dictionary)
		thrift_offset(thrift, 11, start);
	thrift_begin(thrift, 12);
	parquet_statistics_write(&chunk->statistics, column->type, column->kind != LOGICAL_BYTES,
							 thrift);
	thrift_end(thrift);
	thrift_end(thrift);
	thrift_end(thrift);
}

static void
output_dictionary(ParquetColumn *column)
{
	const ParquetDictionary *dictionary = &column->dictionary;
	const ParquetValues *entries = &dictionary->entries;

	add_bounds(column, entries);
	output_page(column, &(PageBody){DICTIONARY_PAGE, PLAIN, dictionary->count, entries->data,
									entries->size, &column->plain_habit});
}

/* The last page is encoded first, since it may add to the dictionary that leads the chunk. */
int64
parquet_column_end_chunk(ParquetColumn *column, Thrift *thrift)
{
	ParquetPages *pages = column->pages;
	PageBody last = encode_page(column, true);
	int64 start = pages->offset;
	int64 data_start;
	int64 uncompressed_size;

	if (column->dictionary.count > 0)
		output_dictionary(column);
	data_start = pages->offset;
	for (const ParquetPage *page = column->chunk.first; page != NULL; page = page->next)
		parquet_pages_output(pages, page->data, page->size);
	if (last.count > 0)
		output_page(column, &last);
	describe_chunk(column, start, data_start, thrift);

	uncompressed_size = column->chunk.uncompressed_size;
	clear_page(column);
	parquet_dictionary_reset(&column->dictionary);
	column->chunk = (ParquetChunk){0};
	return uncompressed_size;
}
