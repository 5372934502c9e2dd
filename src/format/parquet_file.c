/*
 * parquet_file.c
 *		Columns laid out as a file: row groups, and the footer that describes them.
 */
#include "postgres.h"

#include "format/parquet_file.h"
#include "format/parquet_schema.h"

#define MAGIC "PAR1"
#define MAGIC_LENGTH 4

/* Readers share out work by row groups, so one should not hold a whole table that packs well. */
#define MAX_GROUP_ROWS (1 << 20)

/* The footer grows with the file.  What passes this waits in a temporary file. */
#define FOOTER_MEMORY (256 * 1024)

void
parquet_file_init(ParquetFile *file, const RowPlan *plan, ParquetPages *pages)
{
	*file = (ParquetFile){
		.plan = plan,
		.pages = pages,
		.ncolumns = pages->ncolumns,
		.columns = palloc(sizeof(ParquetColumn) * pages->ncolumns),
		.group = {makeStringInfo(), makeStringInfo()},
	};
	initStringInfo(&file->groups);
}

static void
begin_output(ParquetPages *pages)
{
	if (pages->offset == 0)
		parquet_pages_output(pages, MAGIC, MAGIC_LENGTH);
}

/* A file may outlast a transaction.  After an error, the worker's exit removes the spill. */
static void
spill_groups(ParquetFile *file)
{
	if (file->spill == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(file->pages->context);

		file->spill = BufFileCreateTemp(true);
		MemoryContextSwitchTo(caller);
	}
	BufFileWrite(file->spill, file->groups.data, file->groups.len);
	resetStringInfo(&file->groups);
}

/* `shift` takes the description's offsets to where the group's bytes are in this file. */
static void
note_group(ParquetFile *file, const Thrift *description, int64 rows, int64 shift)
{
	if (file->groups.len > FOOTER_MEMORY)
		spill_groups(file);
	thrift_place(&file->groups, description, shift);
	file->rows += rows;
	file->ngroups++;
}

static void
relay_group(const ParquetFile *file, int64 start)
{
	StringInfoData head;

	initStringInfo(&head);
	pack_int(&head, start);
	pack_int(&head, file->group_rows);
	pack_message(&head, file->group.out);
	pack_message(&head, file->group.offsets);
	outbox_send(file->relay, &head);
	pfree(head.data);
}

void
parquet_file_take_group(ParquetFile *file, Parcel *parcel)
{
	int64 start = unpack_int(parcel->head);
	int64 rows = unpack_int(parcel->head);
	Thrift description = {unpack_message(parcel->head)};
	const void *data;
	size_t size;

	description.offsets = unpack_message(parcel->head);
	begin_output(file->pages);
	note_group(file, &description, rows, file->pages->offset - start);
	while ((data = parcel_next(parcel, &size)) != NULL)
		parquet_pages_output(file->pages, data, size);
}

/* Outputs the chunks, and describes them as the format's RowGroup. */
void
parquet_file_end_group(ParquetFile *file)
{
	ParquetPages *pages = file->pages;
	Thrift *thrift = &file->group;
	int64 uncompressed_size = 0;
	int64 start;

	if (file->group_rows == 0)
		return;
	if (file->relay == NULL)
		begin_output(pages);
	start = pages->offset;

	resetStringInfo(thrift->out);
	resetStringInfo(thrift->offsets);
	thrift_begin(thrift, THRIFT_ELEMENT);
	thrift_list(thrift, 1, THRIFT_STRUCT, file->ncolumns);
	for (int i = 0; i < file->ncolumns; i++)
		uncompressed_size += parquet_column_end_chunk(&file->columns[i], thrift);
	thrift_i64(thrift, 2, uncompressed_size);
	thrift_i64(thrift, 3, file->group_rows);
	thrift_offset(thrift, 5, start);
	thrift_i64(thrift, 6, pages->offset - start);
	thrift_end(thrift);
	parquet_pages_end_group(pages);

	if (file->relay != NULL)
		relay_group(file, start);
	else
		note_group(file, thrift, file->group_rows, 0);
	file->group_rows = 0;
}

void
parquet_file_end_row(ParquetFile *file)
{
	bool is_due = file->pages->excess > 0;
	bool has_room = ++file->group_rows < MAX_GROUP_ROWS;

	for (int i = 0; is_due && has_room && i < file->ncolumns; i++)
		has_room = parquet_column_cut_page(&file->columns[i]);
	file->pages->excess = 0;
	if (!has_room)
		parquet_file_end_group(file);
}

static void
output_text(ParquetPages *pages, StringInfo text)
{
	if (text->len > 0)
		parquet_pages_output(pages, text->data, text->len);
	resetStringInfo(text);
}

static void
output_spill(ParquetFile *file)
{
	PGAlignedBlock block;
	Size size;

	if (BufFileSeek(file->spill, 0, 0, SEEK_SET) != 0)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not rewind the temporary file of a Parquet footer"));
	while ((size = BufFileRead(file->spill, block.data, sizeof(block))) > 0)
		parquet_pages_output(file->pages, block.data, size);
	BufFileClose(file->spill);
	file->spill = NULL;
}

/* The format's FileMetaData. */
static void
output_footer(ParquetFile *file)
{
	StringInfoData text;
	Thrift thrift = {&text};

	initStringInfo(&text);
	thrift_begin(&thrift, THRIFT_ELEMENT);
	thrift_i32(&thrift, 1, 1); /* version */
	parquet_schema_write(file->plan, &thrift, 2);
	thrift_i64(&thrift, 3, file->rows);
	thrift_list(&thrift, 4, THRIFT_STRUCT, file->ngroups);
	output_text(file->pages, &text);
	if (file->spill != NULL)
		output_spill(file);
	output_text(file->pages, &file->groups);

	/* Readers trust statistics only if they can parse the writer's name and know the order. */
	thrift_string(&thrift, 6, "rivet version 0.1.0 (build 0)");
	thrift_list(&thrift, 7, THRIFT_STRUCT, file->ncolumns);
	for (int i = 0; i < file->ncolumns; i++)
	{
		thrift_begin(&thrift, THRIFT_ELEMENT);
		thrift_empty_struct(&thrift, 1); /* the type's own order */
		thrift_end(&thrift);
	}
	thrift_end(&thrift);
	output_text(file->pages, &text);
	pfree(text.data);
}

void
parquet_file_end(ParquetFile *file)
{
	ParquetPages *pages = file->pages;
	char tail[] = "size" MAGIC;
	int64 start;

	parquet_file_end_group(file);
	begin_output(pages);
	start = pages->offset;
	output_footer(file);
	if (pages->offset - start > PG_INT32_MAX)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("Parquet file has too many row groups for its footer"),
				errhint("Copy fewer rows or columns in one run."));
	parquet_store32(tail, (uint32) (pages->offset - start));
	parquet_pages_output(pages, tail, sizeof(uint32) + MAGIC_LENGTH);

	pages->offset = 0;
	file->rows = 0;
	file->ngroups = 0;
}
