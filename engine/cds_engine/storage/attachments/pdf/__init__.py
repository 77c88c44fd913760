"""PDF text extraction. PDFium supplies characters and their positions; `layout` turns them into text."""
